-- Whether the audit log has the expiry of the site's pending invite.
ALTER TABLE sites ADD COLUMN is_expiry_logged INTEGER NOT NULL DEFAULT 0;

-- Each row is a KeyRotation. A site's rows are in the order of their rowids.
CREATE TABLE key_rotations (
    site_name TEXT NOT NULL,
    previous_public_key BLOB NOT NULL UNIQUE,
    public_key BLOB NOT NULL,
    signature BLOB NOT NULL
);
CREATE INDEX key_rotations_by_site ON key_rotations (site_name);
