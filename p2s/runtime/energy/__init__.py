"""What a program costs: exact event counts, their price on a target, and the host's share."""
