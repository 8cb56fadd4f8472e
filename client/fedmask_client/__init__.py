"""A camera site: its cameras, crop store and dashboard, and its side of the federation."""
