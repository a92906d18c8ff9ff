"""Class indices: the distance from a view to each class in each channel."""
