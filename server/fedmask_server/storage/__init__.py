"""The server directory, its database and its model files."""
