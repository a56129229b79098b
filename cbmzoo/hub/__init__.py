"""Sharing models on the Hugging Face Hub, and the index of published ones."""
