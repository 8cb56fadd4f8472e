"""`fedmask audit`: attacks on the unmasked releases of one site, which runs in this process."""
