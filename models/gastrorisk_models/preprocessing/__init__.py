"""Parsing, encoding and splitting of feature tables."""
