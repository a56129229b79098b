"""Reads a table's rows as cases."""
