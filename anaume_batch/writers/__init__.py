"""Formats answered records as JSON Lines, CSV, a workbook or Parquet."""
