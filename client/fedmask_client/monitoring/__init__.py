"""Reports for other systems: webhook alerts, Prometheus metrics and the CSV export."""
