"""Depth Anything V2 Small on ExecuTorch: WebGPU and Qualcomm QNN."""
