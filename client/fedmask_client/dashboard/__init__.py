"""The site's dashboard: its routes, and the HTML, CSS and JavaScript that they serve."""
