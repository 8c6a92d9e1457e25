"""Times p2s against its peers. Run `python -m benchmarks --help`."""
