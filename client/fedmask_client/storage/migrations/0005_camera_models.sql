-- The published and tuned classifiers that the site has. The shipped one has no row.
CREATE TABLE models (
    sha256 TEXT PRIMARY KEY,
    version INTEGER,  -- its own, or that of the model that it was tuned from; NULL for the shipped
    tuning_inputs TEXT,  -- identifies what it was tuned on; NULL for a published model
    stored_time REAL NOT NULL,  -- Unix time
    onnx BLOB,  -- encrypted; NULL while it is still in live.onnx
    weights BLOB  -- a tuned model's encrypted safetensors file
);
INSERT INTO models (sha256, version, tuning_inputs, stored_time)
SELECT
    sha256,
    iif(name LIKE 'version %', CAST(substr(name, 9) AS INTEGER), NULL),
    iif(name LIKE '%tuned here', '', NULL),
    0
FROM live WHERE sha256 IS NOT NULL;

-- Each camera's classifier. The row with an empty name applies to cameras that have no row.
CREATE TABLE camera_models (
    camera TEXT PRIMARY KEY,
    model TEXT REFERENCES models ON DELETE SET NULL,  -- NULL for the shipped classifier
    anchor TEXT REFERENCES models ON DELETE SET NULL,  -- the last one that labels proved better
    pin TEXT,
    reason TEXT NOT NULL,
    faces INTEGER NOT NULL DEFAULT 0,  -- the held-out faces, and their tracks or images
    groups INTEGER NOT NULL DEFAULT 0,
    accuracy REAL
);
INSERT INTO camera_models (camera, model, reason, faces, groups, accuracy)
SELECT cameras.name, sha256, 'not evaluated yet', faces, faces, accuracy
FROM live, (SELECT '' AS name UNION SELECT name FROM cameras) AS cameras;
DROP TABLE live;

-- The sources whose labels mostly contradict the shipped classifier's confident predictions.
CREATE TABLE label_conflicts (
    camera TEXT,  -- NULL for the images from add-data
    contradicted INTEGER NOT NULL,
    confident INTEGER NOT NULL
);

-- The privacy settings of the latest `run`, whose arguments may override settings.txt.
CREATE TABLE run_privacy (mode TEXT NOT NULL, budget REAL NOT NULL);
