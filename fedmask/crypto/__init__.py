"""Cryptographic primitives: signatures, encryption, key agreement and secret sharing."""
