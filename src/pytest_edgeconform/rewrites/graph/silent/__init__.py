"""Cures for the faults that make a runtime give wrong numbers without an error."""
