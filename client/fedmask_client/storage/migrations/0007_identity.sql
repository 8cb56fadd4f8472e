-- The verified key rotations of peers. A key has one successor, and is never accepted again.
CREATE TABLE peer_rotations (previous_fingerprint TEXT PRIMARY KEY, fingerprint TEXT NOT NULL);
