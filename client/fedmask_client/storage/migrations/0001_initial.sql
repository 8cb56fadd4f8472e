-- What `run` is doing, and the port of its dashboard.
CREATE TABLE activity (text TEXT NOT NULL, page_port INTEGER NOT NULL);
INSERT INTO activity VALUES ('starting', 0);

-- A crop group: the crops of one track, or of one image from add-data.
CREATE TABLE sightings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    scoring INTEGER GENERATED ALWAYS AS (id % 5 = 0),  -- in the evaluation split, permanently
    camera TEXT,  -- NULL for images from add-data
    began REAL NOT NULL,  -- Unix time
    ended REAL NOT NULL,
    review INTEGER NOT NULL,  -- a ReviewState
    guess INTEGER,  -- the predicted label
    usefulness REAL,  -- the margin uncertainty
    bytes INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX sightings_to_review ON sightings (review, usefulness);

CREATE TABLE crops (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sighting INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE,
    label INTEGER,
    sealed BLOB NOT NULL  -- an encrypted PNG
);
CREATE INDEX crops_by_sighting ON crops (sighting, label);

CREATE TABLE counts (
    minute INTEGER NOT NULL,  -- Unix time / 60
    camera TEXT NOT NULL,
    no_mask INTEGER NOT NULL,
    mask INTEGER NOT NULL,
    incorrect INTEGER NOT NULL,
    unsure INTEGER NOT NULL,
    PRIMARY KEY (minute, camera)
) WITHOUT ROWID;

-- Tombstones of recent `forget` commands, so that tracks that were still open are dropped too.
CREATE TABLE forgotten (camera TEXT, since REAL NOT NULL, until REAL NOT NULL, done REAL);

-- The rounds that the site has trained in since its labels last changed.
CREATE TABLE trained (round INTEGER PRIMARY KEY);

CREATE TABLE store (key_check BLOB, labels_changed REAL NOT NULL);
INSERT INTO store VALUES (NULL, 0);

CREATE TABLE cameras (
    name TEXT PRIMARY KEY,
    shown TEXT NOT NULL,  -- the address without credentials
    sealed BLOB NOT NULL,  -- the full address, encrypted
    settings TEXT NOT NULL,  -- a CameraConfig as JSON
    finished INTEGER NOT NULL DEFAULT 0  -- a recording that has been played to its end
);

-- The classifier that the cameras use.
CREATE TABLE live (name TEXT, sha256 TEXT, faces INTEGER, accuracy REAL);
INSERT INTO live VALUES ('shipped', NULL, 0, NULL);

-- Privacy charges.
CREATE TABLE ledger (
    time REAL NOT NULL,
    use TEXT NOT NULL,  -- a DataSplit
    noise REAL NOT NULL,  -- the noise multiplier
    rate REAL NOT NULL,  -- the sample rate
    steps INTEGER NOT NULL,
    epsilon REAL NOT NULL,  -- the total spent on this split, including this charge
    budget REAL NOT NULL
);

CREATE TABLE peers (name TEXT PRIMARY KEY, fingerprint TEXT NOT NULL);

-- The messages that the site has sent.
CREATE TABLE events (time TEXT DEFAULT CURRENT_TIMESTAMP, kind TEXT, bytes INTEGER);

CREATE TABLE alerts (camera TEXT PRIMARY KEY, time REAL NOT NULL, delivered INTEGER);

CREATE TABLE enrolment (done REAL NOT NULL);
