"""The HTML page that `evaluate` writes."""
