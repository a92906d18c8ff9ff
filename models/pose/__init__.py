"""6-DoF object pose from a CAD mesh or from taught views, and pick points."""
