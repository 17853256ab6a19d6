"""HTML rendering, figures and small-cell suppression for every report."""
