"""The integer program: its graph, its circuit, its arithmetic and its file."""
