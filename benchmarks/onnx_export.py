"""Export and quantise DINOv2-small the usual way, with PyTorch's and ONNX Runtime's own tools.

It runs in baseline.py's environment, with onnxscript and onnxruntime added:

    python benchmarks/onnx_export.py FILE
"""

import sys

import torch
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from transformers import AutoModel

path = sys.argv[1]
network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), path, input_names=["pixels"])
fused = optimize_model(path, "vit", num_heads=6, hidden_size=384).model
floats = {"DefaultTensorType": TensorProto.FLOAT}
quantize_dynamic(fused, path, op_types_to_quantize=["MatMul", "Attention"], extra_options=floats)
