-- The operator's reference set. `digest` identifies the crop, so adding it again relabels it.
CREATE TABLE reference_faces (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest TEXT NOT NULL UNIQUE,
    label INTEGER NOT NULL,
    png BLOB NOT NULL
);
