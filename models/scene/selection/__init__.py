"""Choosing among overlapping region hypotheses by their recognition scores."""
