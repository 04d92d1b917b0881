"""What makes the API server call us, and the proof that it does."""
