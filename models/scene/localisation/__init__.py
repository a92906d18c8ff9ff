"""Position, size and orientation of a region."""
