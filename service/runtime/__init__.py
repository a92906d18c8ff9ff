"""The service's state, executors, limits, logs and metrics, independent of FastAPI."""
