"""What is stored about a build: its manifest, and its staged and published files."""
