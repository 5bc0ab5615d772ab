"""Results as terminal text, HTML and Markdown."""
