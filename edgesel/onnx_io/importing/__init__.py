"""An ONNX file as MODEL: its nodes become a PyTorch module, which is captured like any other."""
