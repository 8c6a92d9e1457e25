"""Reading, writing, normalising and sampling point clouds."""
