"""What can be said of an ``.onnx`` file without ONNX Runtime."""
