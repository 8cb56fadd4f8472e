"""The operator's dashboard, its actions, and its Prometheus metrics."""
