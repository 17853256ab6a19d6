"""The HTML page that `replay` writes."""
