"""What a trained model is worth: scores, intervals, interventions and explanations."""
