"""Small PyTorch programs to try on ExecuTorch's WebGPU runtime."""
