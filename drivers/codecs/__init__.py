"""Decoding images, depth encodings and point clouds into frames."""
