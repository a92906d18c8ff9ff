"""Reading camera calibrations, and registering images to the depth grid."""
