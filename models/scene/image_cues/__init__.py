"""Refine a depth segmentation with the frame's colour, grey or amplitude image."""
