"""A trained model: its config, its files, and the path from inputs to predictions."""
