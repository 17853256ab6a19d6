"""Rates, trends and drift of replayed assessments."""
