"""Runs native code in another process."""
