"""Code tables, code systems, display-text patterns and search terms."""
