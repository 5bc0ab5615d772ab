"""What fp16 does to an exported graph: a simulation, its floor, and the layers at fault."""
