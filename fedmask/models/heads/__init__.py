"""Detection heads, which map the neck's three feature levels to candidate faces."""
