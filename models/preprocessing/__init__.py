"""Depth repair, undistortion, back-projection and surface normals."""
