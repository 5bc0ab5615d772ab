"""Exact rewrites that keep a graph in range, and its rounding small, where it runs in fp16."""
