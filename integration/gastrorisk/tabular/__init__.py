"""Reads every CSV, Excel and Parquet file, and writes every CSV and Excel file.

The mapping and models packages open no user's table: they receive a DataFrame from `read_table`.
"""

lazy from gastrorisk.tabular.csv_writer import write_csv
lazy from gastrorisk.tabular.reader import read_table

__all__ = ["read_table", "write_csv"]
