"""From a plan to a scored ONNX file, on this machine or on a cluster."""
