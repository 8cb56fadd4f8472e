"""The operator's role: enrolling sites, running rounds and keeping model versions."""
