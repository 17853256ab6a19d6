"""Evaluation of a model against baselines: splits, metrics and confidence intervals."""
