"""Conformance tests for PyTorch models exported to edge runtimes."""
