"""From pinned weights to checked, released files."""
