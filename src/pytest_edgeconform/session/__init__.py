"""One pytest run: its options, its cases and its results."""
