"""Writing, quantising and checking ONNX files."""
