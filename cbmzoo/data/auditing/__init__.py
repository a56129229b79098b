"""Finds what would make scores on a dataset misleading."""
