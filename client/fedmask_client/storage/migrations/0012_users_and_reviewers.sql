-- The dashboard's named users. The holder of page.token has no row.
CREATE TABLE users (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL,  -- a Role
    token_digest BLOB NOT NULL UNIQUE,  -- SHA-256
    created_time REAL NOT NULL  -- Unix time
);

-- Who labeled each track. Undo deletes a track's current row, and so restores the previous one.
CREATE TABLE label_changes (
    revision INTEGER PRIMARY KEY AUTOINCREMENT,
    track INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE,
    label TEXT,  -- a ReviewLabel; NULL if the track was returned to the queue
    user TEXT,  -- `user` and `time` are NULL for the labels from before this migration
    time REAL,  -- Unix time
    is_current INTEGER NOT NULL
);
CREATE INDEX label_changes_by_track ON label_changes (track, is_current);

INSERT INTO label_changes (track, label, is_current)
SELECT
    id,
    CASE (SELECT label FROM crops WHERE sighting = sightings.id)
        WHEN 0 THEN 'no_mask' WHEN 1 THEN 'mask' WHEN 2 THEN 'incorrect' ELSE 'not_a_face'
    END,
    1
FROM sightings WHERE camera IS NOT NULL AND review != 0 ORDER BY id;

-- A later classifier's prediction. Only review uses it, so that it cannot affect training.
ALTER TABLE sightings ADD COLUMN reranked_guess INTEGER;
ALTER TABLE sightings ADD COLUMN reranked_usefulness REAL;
ALTER TABLE sightings ADD COLUMN needs_reranking INTEGER;  -- 1 or NULL
CREATE INDEX sightings_by_rank ON sightings (review, coalesce(reranked_usefulness, usefulness));
CREATE INDEX sightings_to_rerank ON sightings (review, coalesce(reranked_usefulness, usefulness))
WHERE needs_reranking;

-- The classifier that each camera's queue is ranked for, keyed like `camera_models`.
CREATE TABLE queue_models (camera TEXT PRIMARY KEY, model TEXT);
