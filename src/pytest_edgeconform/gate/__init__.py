"""Gate files: checks of models that are already exported."""
