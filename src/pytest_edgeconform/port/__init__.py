"""From a source to a recipe: finds its inputs, and searches for the rewrites that it needs."""
