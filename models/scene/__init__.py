"""Whole scenes: finding, locating and following objects."""
