"""What is fitted after the weights: calibration, thresholds and the familiarity check."""
