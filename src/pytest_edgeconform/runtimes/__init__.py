"""Finds the installed versions of each runtime, and installs others in the cache."""
