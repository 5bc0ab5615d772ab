"""Depth Anything 3 Small, for one image, on LiteRT's GPU accelerator."""
