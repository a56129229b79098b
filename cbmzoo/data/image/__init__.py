"""Turns image files into the tensors that a backbone reads."""
