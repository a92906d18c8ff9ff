"""Attached cameras, kept running."""
