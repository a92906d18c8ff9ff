"""Region proposal: which pixels of a frame may be one object."""
