"""Benchmarks of gastrorisk against baselines and peers. docs/performance.md gives the method."""
