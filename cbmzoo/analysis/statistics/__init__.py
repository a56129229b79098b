"""Intervals that count patients rather than images."""
