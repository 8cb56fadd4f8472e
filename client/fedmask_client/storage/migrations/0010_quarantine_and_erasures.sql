-- Damaged items, which are out of use. `forget` and pruning delete these rows too.
CREATE TABLE quarantine (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,  -- a DamageKind
    name TEXT NOT NULL,  -- identifies the item for the administrator
    detected_time REAL NOT NULL,  -- Unix time
    camera TEXT,  -- for a crop, these three columns are those of its group
    began REAL,
    ended REAL,
    content BLOB  -- a crop's encrypted bytes as they were found
);

-- The `forget` commands that have started, and have not finished.
CREATE TABLE pending_erasures (
    id INTEGER PRIMARY KEY,
    camera TEXT,  -- NULL for all cameras and the images from add-data
    since REAL NOT NULL,  -- Unix time
    until REAL NOT NULL,
    start_time REAL NOT NULL
);
