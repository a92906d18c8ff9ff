"""A faster baseline: baseline.py with its network under ONNX Runtime in int8.

python benchmarks/onnx_service.py DIRECTORY --port 8002 --export FILE
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, UploadFile

SIDE_PX = 224
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
Network = Callable[[np.ndarray], np.ndarray]


def load_exported_network(path: Path) -> Network:
    session = onnxruntime.InferenceSession(path)

    def compute_class_token(image: np.ndarray) -> np.ndarray:
        pixels = ((image / np.float32(255) - MEAN) / STD).transpose(2, 0, 1)[None]
        return session.run(None, {"pixels": pixels})[0][0, 0]

    return compute_class_token


def create_app(directory: Path, network: Network) -> FastAPI:
    def embed(encoded: bytes) -> np.ndarray:
        image = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB)
        token = network(cv2.resize(image, (SIDE_PX, SIDE_PX)))
        return token / np.linalg.norm(token)

    paths = sorted(directory.glob("*/*_color.png"))
    examples = np.stack([embed(path.read_bytes()) for path in paths])
    app = FastAPI()
    app.get("/readyz")(lambda: True)

    @app.post("/v1/classify")
    def classify(image: UploadFile) -> dict[str, str]:
        return {"label": paths[int((examples @ embed(image.file.read())).argmax())].parent.name}

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--port", type=int, default=8002)
    parser.add_argument("--export", type=Path, required=True, help="from onnx_export.py")
    arguments = parser.parse_args()
    network = load_exported_network(arguments.export)
    uvicorn.run(create_app(arguments.directory, network), port=arguments.port, log_level="warning")
