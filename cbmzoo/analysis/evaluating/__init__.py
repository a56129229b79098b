"""`evaluate`: choosing the cases that a saved model may be scored on, and scoring it there."""
