"""Training labels derived from patient records, and the evaluation report."""
