-- The counts gain the classifier that produced them, and a kind.
CREATE TABLE counts_by_model (
    minute INTEGER NOT NULL,  -- Unix time / 60
    camera TEXT NOT NULL,
    model TEXT NOT NULL,  -- empty if unknown
    kind INTEGER NOT NULL,  -- a CountKind
    no_mask INTEGER NOT NULL,
    mask INTEGER NOT NULL,
    incorrect INTEGER NOT NULL,
    unsure INTEGER NOT NULL,
    PRIMARY KEY (minute, camera, model, kind)
) WITHOUT ROWID;
INSERT INTO counts_by_model
SELECT minute, camera, '', 0, no_mask, mask, incorrect, unsure FROM counts;
DROP TABLE counts;
ALTER TABLE counts_by_model RENAME TO counts;

-- Sums of `counts` over `duration` minutes, from a `minute` that is a multiple of `duration`.
CREATE TABLE count_rollups (
    duration INTEGER NOT NULL,
    minute INTEGER NOT NULL,
    camera TEXT NOT NULL,
    model TEXT NOT NULL,
    kind INTEGER NOT NULL,
    no_mask INTEGER NOT NULL,
    mask INTEGER NOT NULL,
    incorrect INTEGER NOT NULL,
    unsure INTEGER NOT NULL,
    PRIMARY KEY (duration, minute, camera, model, kind)
) WITHOUT ROWID;
INSERT INTO count_rollups
SELECT 15, minute / 15 * 15, camera, '', 0, sum(no_mask), sum(mask), sum(incorrect), sum(unsure)
FROM counts GROUP BY 2, camera;
INSERT INTO count_rollups
SELECT 60, minute / 60 * 60, camera, '', 0, sum(no_mask), sum(mask), sum(incorrect), sum(unsure)
FROM count_rollups WHERE duration = 15 GROUP BY 2, camera;
INSERT INTO count_rollups
SELECT 360, minute / 360 * 360, camera, '', 0, sum(no_mask), sum(mask), sum(incorrect), sum(unsure)
FROM count_rollups WHERE duration = 60 GROUP BY 2, camera;
INSERT INTO count_rollups
SELECT 1440, minute / 1440 * 1440, camera, '', 0, sum(no_mask), sum(mask), sum(incorrect), sum(unsure)
FROM count_rollups WHERE duration = 360 GROUP BY 2, camera;

-- How a track was counted. These are NULL for images, and for tracks from before this migration.
ALTER TABLE sightings ADD COLUMN counted_class TEXT;  -- a column name of `counts`
ALTER TABLE sightings ADD COLUMN counted_model TEXT;
ALTER TABLE sightings ADD COLUMN sample_key INTEGER;  -- random; NULL once the track is drawn
ALTER TABLE sightings ADD COLUMN rate_label TEXT;  -- the ReviewLabel that the rate reflects
CREATE INDEX sightings_to_sample ON sightings (sample_key) WHERE sample_key IS NOT NULL;

-- The random sample of tracks. Like the counts, a row outlives its track's crops.
CREATE TABLE rate_sample (
    position INTEGER PRIMARY KEY AUTOINCREMENT,  -- the order of the draws
    track INTEGER NOT NULL UNIQUE,
    camera TEXT NOT NULL,
    model TEXT NOT NULL,
    minute INTEGER NOT NULL,
    ended REAL NOT NULL,  -- Unix time
    counted_class TEXT NOT NULL,
    label TEXT,  -- a ReviewLabel
    was_pending INTEGER NOT NULL,  -- whether it had no label when it was drawn
    frame_start INTEGER NOT NULL,  -- the minute of the oldest track that could have been drawn
    drawn_minute INTEGER NOT NULL
);
CREATE INDEX rate_sample_by_minute ON rate_sample (minute);
CREATE INDEX rate_sample_unlabeled ON rate_sample (position) WHERE label IS NULL;

-- Each camera's latest alert of each kind.
CREATE TABLE alerts_by_kind (
    camera TEXT NOT NULL,
    kind TEXT NOT NULL,  -- an AlertKind
    time REAL NOT NULL,
    delivered INTEGER,
    PRIMARY KEY (camera, kind)
);
INSERT INTO alerts_by_kind SELECT camera, 'low_mask_rate', time, delivered FROM alerts;
DROP TABLE alerts;
ALTER TABLE alerts_by_kind RENAME TO alerts;
