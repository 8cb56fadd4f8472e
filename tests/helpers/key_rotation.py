"""A site's successive identity keys."""

from fedmask.crypto.identity import compute_fingerprint, generate_identity_key, serialize_public_key
from fedmask.federation.key_rotation import sign_rotation


class KeyChain:
    """An identity key, by default a new one, with the rotations that led to it."""

    def __init__(self, private_key=None, rotations=()):
        self.private_key = private_key or generate_identity_key()
        self.public_key = serialize_public_key(self.private_key.public_key())
        self.fingerprint = compute_fingerprint(self.public_key)
        self.rotations = rotations

    def rotate_key(self, site_name, successor=None):
        """Return the chain that ends at the key of `successor`, by default a new one."""
        successor = successor or KeyChain()
        rotation = sign_rotation(site_name, self.private_key, successor.public_key)
        return KeyChain(successor.private_key, (*self.rotations, rotation))
