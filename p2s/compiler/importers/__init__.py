"""Ways in for models that were not written for p2s."""
