"""Reads and validates CSV, ARFF, Parquet and JSON files with DuckDB."""
