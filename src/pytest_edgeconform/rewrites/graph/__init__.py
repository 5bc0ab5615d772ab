"""Rewrites of the exported graph. They go by op and shape, whichever module made the call."""
