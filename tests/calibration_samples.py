"""One 64x48 camera, written as each program writes its calibration."""

import io
import json

import numpy as np
from files import encode_image
from scipy.io import savemat

from rangesight.drivers import Lens

SHAPE = (48, 64)
LENS = Lens(52.5, 53.5, 31.25, 23.75)
MATRIX = [[52.5, 0, 31.25], [0, 53.5, 23.75], [0, 0, 1]]
BY_ROWS, BY_COLUMNS = np.ravel(MATRIX).tolist(), np.ravel(MATRIX, "F").tolist()
FLAT = {"fx": 52.5, "fy": 53.5, "cx": 31.25, "cy": 23.75}
SIZE = {"width": 64, "height": 48}

ROS_YAML = f"""header:
  frame_id: camera_depth_optical_frame
height: 48
width: 64
distortion_model: plumb_bob
D: [0.0, 0.0, 0.0, 0.0, 0.0]
K: {BY_ROWS}
R: [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]
P: [50.0, 0.0, 31.0, 0.0, 0.0, 50.0, 23.0, 0.0, 0.0, 0.0, 1.0, 0.0]
roi:
  x_offset: 0
  y_offset: 0
  height: 0
  width: 0
---
"""
OPENCV_YAML = """%YAML:1.0
---
image_width: 64
image_height: 48
camera_matrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 5.25e+01, 0., 31.25, 0., 53.5,
       23.75, 0., 0., 1. ]
"""
OPENCV_XML = """<?xml version="1.0"?><opencv_storage><M type_id="opencv-matrix">
<rows>3</rows><cols>3</cols><data>52.5 0. 31.25 0. 53.5 23.75 0. 0. 1.</data></M></opencv_storage>
"""
VIEWER_CSV = """Frame Info:
Type,Depth
Format,Z16
Frame Number,5516
Timestamp (ms),1000.86
Resolution x,64
Resolution y,48
Bytes per pixel,2

Intrinsic:,
Fx,52.5
Fy,53.5
PPx,31.25
PPy,23.75
Distorsion,Brown Conrady
"""


def format_matrix(rows, separator=" "):
    return "".join(separator.join(f"{value:.18e}" for value in row) + "\n" for row in rows)


def encode_mat(compress=True, **variables):
    savemat(stream := io.BytesIO(), variables, do_compression=compress)
    return stream.getvalue()


def write_file(path, content):
    """Write bytes, text, or any other value as JSON."""
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


# By path, relative to a directory that holds depth/000007.png.
SAMPLES = {
    "camera_intrinsic.json": SIZE | {"intrinsic_matrix": BY_COLUMNS},
    "scene_camera.json": {
        "1": {"cam_K": [9, 0, 9, 0, 9, 9, 0, 0, 1]},
        "7": {"cam_K": BY_ROWS, "depth_scale": 1.0},
    },
    "camera.json": {"cam_K": BY_ROWS, "depth_scale": 1.0},
    "../../camera_uw.json": FLAT | SIZE | {"depth_scale": 1.0},
    "depth_camera_info.yaml": ROS_YAML,
    "camera_info.json": SIZE | {"k": BY_ROWS, "d": [0] * 5, "distortion_model": "plumb_bob"},
    "calib/7.yaml": OPENCV_YAML,
    "ost.yml": "# Kamera für Tiefe\r" + OPENCV_YAML.replace("\n", "\r"),
    "calibration.xml": OPENCV_XML,
    "TUM1.yaml": "%YAML:1.0\n" + "".join(f"Camera.{key}: {FLAT[key]}\n" for key in FLAT),
    "../camera-intrinsics.txt": format_matrix(MATRIX),
    "cam_K.txt": "\ufeffCamera 1\r\n" + format_matrix(MATRIX, ";").replace(".", ","),
    "K.txt": "K = [52.5,0,31.25;0,53.5,23.75;0,0,1]",
    "intrinsics.txt": "fx: 52.5, fy: 53.5\ncx = 31.25\ncy 23.75  # pixels\n",
    "intrinsics.csv": "fx,fy,cx,cy\n52.5,53.5,31.25,23.75\n",
    "camera_matrix.csv": format_matrix(MATRIX, ", "),
    "intrinsic/intrinsic_depth.txt": format_matrix(np.pad(MATRIX, (0, 1)) + np.diag([0, 0, 0, 1])),
    "camK.npy": encode_image(np.array(MATRIX), ".npy"),
    "meta/0007.mat": encode_mat(
        intrinsic_matrix=MATRIX, factor_depth=1000, poses=np.ones((3, 4, 9))
    ),
    "000007-meta.mat": encode_mat(False, intrinsic_matrix=MATRIX, name="a", center=[[1.5, 2]]),
    "frame_00007.json": {"intrinsics": BY_ROWS, "projectionMatrix": [1.5] * 16, "time": 9.5},
    "depth/000007.json": {"depth_intrinsics": {"fx": 52.5, "fy": 53.5, "ppx": 31.25, "ppy": 23.75}},
    "7_Depth_metadata.csv": VIEWER_CSV,
}
