"""Rewrites that work on any model."""
