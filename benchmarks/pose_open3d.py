"""Open3D's global registration (FPFH, RANSAC, point-to-plane ICP), for `pose.py masks --open3d`.

It runs in an environment of its own, with the parameters of Open3D's tutorial and 5 mm voxels.
It reads an .npz file, and prints each object's pose and seconds as JSON. Meshes are not timed.
"""

import json
import sys
import time

import numpy as np
import open3d as o3d

VOXEL_M = 0.005
registration = o3d.pipelines.registration


def compute_features(cloud: o3d.geometry.PointCloud) -> registration.Feature:
    search = o3d.geometry.KDTreeSearchParamHybrid(5 * VOXEL_M, 100)
    return registration.compute_fpfh_feature(cloud, search)


def prepare_mesh(vertices_m: np.ndarray, faces: np.ndarray) -> tuple:
    """Return a dense cloud, a sparse cloud and the sparse one's features."""
    mesh = o3d.geometry.TriangleMesh(
        o3d.utility.Vector3dVector(vertices_m), o3d.utility.Vector3iVector(faces)
    )
    dense = mesh.compute_vertex_normals().sample_points_uniformly(20_000)
    sparse = dense.voxel_down_sample(VOXEL_M).normalize_normals()
    return dense, sparse, compute_features(sparse)


def register_points(points_m: np.ndarray, target: tuple) -> np.ndarray:
    """Return the transform (4, 4) from the mesh's axes to the camera's."""
    dense, sparse, features = target
    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points_m)).voxel_down_sample(VOXEL_M)
    cloud.estimate_normals(o3d.geometry.KDTreeSearchParamHybrid(2 * VOXEL_M, 30))
    cloud.orient_normals_towards_camera_location()
    max_distance_m = 1.5 * VOXEL_M
    coarse = registration.registration_ransac_based_on_feature_matching(
        cloud,
        sparse,
        compute_features(cloud),
        features,
        True,
        max_distance_m,
        registration.TransformationEstimationPointToPoint(False),
        3,
        [
            registration.CorrespondenceCheckerBasedOnEdgeLength(0.9),
            registration.CorrespondenceCheckerBasedOnDistance(max_distance_m),
        ],
        registration.RANSACConvergenceCriteria(100_000, 0.999),
    )
    estimation = registration.TransformationEstimationPointToPlane()
    fine = registration.registration_icp(cloud, dense, VOXEL_M, coarse.transformation, estimation)
    return np.linalg.inv(fine.transformation)


if __name__ == "__main__":
    o3d.utility.set_verbosity_level(o3d.utility.VerbosityLevel.Error)
    o3d.utility.random.seed(0)
    arrays = np.load(sys.argv[1])
    labels = arrays["labels"].tolist()
    targets = {n: prepare_mesh(arrays[f"vertices {n}"], arrays[f"faces {n}"]) for n in set(labels)}
    rows = []
    for index, label in enumerate(labels):
        points_m = arrays[f"points {index}"].astype(float)
        start_s = time.perf_counter()
        transform = register_points(points_m, targets[label])
        rows.append((transform.tolist(), time.perf_counter() - start_s))
    print(json.dumps(rows))
