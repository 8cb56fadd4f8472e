-- Whether the operator has paused training.
ALTER TABLE activity ADD COLUMN paused INTEGER NOT NULL DEFAULT 0;

-- What the round loop last saw of each site. The columns are the fields of ClientReport.
CREATE TABLE site_reports (
    name TEXT PRIMARY KEY,
    software_version TEXT,
    model_version INTEGER,
    late_reason TEXT,
    absence_reason TEXT
);
