"""Chips and boards as TOML, with a unit and a source for each number."""

from p2s.hw_profiles.loading import load_target, save_target, target_names
from p2s.hw_profiles.schema import Target

__all__ = ["Target", "load_target", "save_target", "target_names"]
