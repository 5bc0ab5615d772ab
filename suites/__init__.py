"""The reference suites."""
