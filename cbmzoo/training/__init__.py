"""From cases to a trained network."""
