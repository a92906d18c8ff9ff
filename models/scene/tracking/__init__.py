"""Multi-object tracking, label voting, events and zones."""
