"""Times this package and its peers in one run. Start it with ``python -m benchmarks``."""
