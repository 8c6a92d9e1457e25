"""Recipes, data sets, the training loop and metrics."""
