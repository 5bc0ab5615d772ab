"""Model files, read into one graph model without their runtimes."""
