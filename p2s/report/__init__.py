"""One report, as terminal text, JSON and HTML."""
