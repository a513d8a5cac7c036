"""What a user reads: progress, the summary and the HTML page."""
