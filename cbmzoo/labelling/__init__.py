"""Concepts from text: an image-text model labels cases that nobody has annotated."""
