"""What a cell means: a number, a list, a step on a scale, or not known."""
