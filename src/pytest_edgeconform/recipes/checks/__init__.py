"""The checks of a build, from a single rewrite to the shipped bytes, and their causes."""
