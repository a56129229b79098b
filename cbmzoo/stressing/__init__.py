"""Compares methods under strain: with fewer concepts, worse images, or a shortcut."""
