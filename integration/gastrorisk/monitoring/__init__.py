"""Health checks of the data feed. Imports no polars, numpy or httpx."""
