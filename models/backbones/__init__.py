"""The pretrained network: its interface, and DINOv2-small under ONNX Runtime."""
