"""Scores `port` and stock export on the architectures in zoo/."""
