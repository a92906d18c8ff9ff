"""The model file, and keeping a model in memory in step with it."""
