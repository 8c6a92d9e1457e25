"""Neurons, layers, networks and checkpoints."""
