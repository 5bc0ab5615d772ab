"""Measures the judge: plants faults in real exports, and counts how many are caught."""
