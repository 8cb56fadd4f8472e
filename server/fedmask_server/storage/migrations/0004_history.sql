-- The stored model files, by the round that made them: published versions, and the candidate.
CREATE TABLE versions (
    number INTEGER PRIMARY KEY,
    published INTEGER NOT NULL,
    weights_sha256 TEXT NOT NULL,  -- of the tensors, without the file's metadata
    -- The other columns are NULL for a file that was stored before this table existed.
    model_sha256 TEXT,  -- of the file in models/
    strategy_sha256 TEXT,  -- of the file in velocity/
    stored_time REAL  -- Unix time
);
INSERT INTO versions (number, published, weights_sha256)
SELECT 0, 1, json_extract(record, '$.before_sha256') FROM rounds WHERE number = 1
UNION ALL
SELECT number, published, json_extract(record, '$.after_sha256') FROM rounds
WHERE published OR number = (SELECT candidate FROM head);

-- The rollbacks in `position` order. Each abandons the rounds from `version` + 1 to `last_round`.
CREATE TABLE rollbacks (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    last_round INTEGER NOT NULL,
    version INTEGER NOT NULL
);
INSERT INTO rollbacks (id, last_round, version)
SELECT
    time || ' ' || rowid,
    (
        SELECT coalesce(max(CAST(earlier.detail AS INTEGER)), 0) FROM events AS earlier
        WHERE earlier.kind = 'round' AND earlier.rowid < events.rowid
    ),
    CAST(substr(detail, length('to version ') + 1) AS INTEGER)
FROM events WHERE kind = 'rollback' ORDER BY rowid;

-- Every checkpoint that this directory has issued or merged. Any other proves a restore.
CREATE TABLE checkpoints (id TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE history (
    checkpoint TEXT,  -- the latest Checkpoint as JSON
    confirmation_count INTEGER NOT NULL,  -- how often the operator has confirmed the roster
    hold_time TEXT,  -- set from a restore until the operator confirms the roster
    hold_detail TEXT
);
INSERT INTO history (confirmation_count) VALUES (0);

-- Published versions that are newer than the head, and were lost by a restore or by damage.
CREATE TABLE missing_versions (number INTEGER PRIMARY KEY, weights_sha256 TEXT NOT NULL);
