"""What the state directories of a server and a site have in common."""
