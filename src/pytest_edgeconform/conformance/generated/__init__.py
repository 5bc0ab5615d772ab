"""Runs a file on inputs of our own making, where the user's samples leave something untried."""
