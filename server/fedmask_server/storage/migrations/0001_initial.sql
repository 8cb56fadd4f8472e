CREATE TABLE activity (text TEXT NOT NULL, page_port INTEGER NOT NULL);
INSERT INTO activity VALUES ('starting', 0);

-- `identity` is the site's public key in PEM, and NULL until the site redeems its invite.
CREATE TABLE sites (
    name TEXT PRIMARY KEY,
    token_sha256 TEXT NOT NULL UNIQUE,
    token_expires REAL NOT NULL,
    identity BLOB UNIQUE,
    online INTEGER NOT NULL DEFAULT 0,
    revoked INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE attempts (id TEXT PRIMARY KEY, started REAL NOT NULL);

-- `record` is a RoundRecord as JSON.
CREATE TABLE rounds (number INTEGER PRIMARY KEY, published INTEGER, record TEXT NOT NULL);

-- One row: the rounds that produced the published model and the candidate, and the rollback count.
CREATE TABLE head (version INT, candidate INT, generation INT);
INSERT INTO head VALUES (0, 0, 0);

CREATE TABLE events (time TEXT DEFAULT CURRENT_TIMESTAMP, kind TEXT, detail TEXT);
