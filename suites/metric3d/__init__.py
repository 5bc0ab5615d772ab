"""Metric3D on ONNX Runtime, at opset 11."""
