"""Daily mask rates across the sites that opt in."""
