"""The parts of ``tools.probe_onnx``."""
