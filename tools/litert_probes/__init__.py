"""Small LiteRT programs, and what the GPU accelerator does with each."""
