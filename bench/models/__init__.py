"""opdiff beside Polygraphy, on converted forms of a real ONNX model."""
