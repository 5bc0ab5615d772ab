"""Pure functions from a graph or from arrays to findings."""
