"""What a run wants. Each goal says whether the table meets it, and which job comes next if not."""
