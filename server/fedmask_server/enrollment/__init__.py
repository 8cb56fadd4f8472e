"""Admitting sites: invites, and the gateway on the public port."""
