"""Scores past years as `run` would have, and audits the trend. It writes to no destination.

files -> chunks -> batches -> partitions -> features -> assessments -> trend.csv, report.html
"""
