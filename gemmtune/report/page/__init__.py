"""This folder renders the status as one HTML page. Its markup is all in Jinja2 templates."""
