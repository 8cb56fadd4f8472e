"""HTTP listeners, and what the dashboards of the server and the site have in common."""
