"""Reads CSV files and workbooks as tables of text."""
