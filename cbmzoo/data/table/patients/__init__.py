"""Finds which rows of a table belong to the same patient."""
