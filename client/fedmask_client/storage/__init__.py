"""The site directory, and a repository for each group of tables in its database."""
