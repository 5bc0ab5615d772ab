"""What a recipe declares, and its build: load, rewrite, export, lower and cache."""
