"""Chips and boards, with their limits and costs."""
