"""Where models and samples come from: pins, the hub, checkpoints and photos."""
