"""Graph rewrites for masks, integers, constants, lookups and the other values of a model."""
