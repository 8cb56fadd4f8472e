-- How far the privacy ledger, which is outside the site directory, was at the latest charge.
CREATE TABLE ledger_position (
    charge_id TEXT,  -- NULL before the first charge
    last_group_id INTEGER NOT NULL,  -- no later crop group has been charged
    budget REAL  -- the configured epsilon
);

-- The `ledger` table takes no more rows. They are imported as the charges `legacy-ROWID`.
INSERT INTO ledger_position VALUES (
    (SELECT 'legacy-' || max(rowid) FROM ledger),
    (SELECT coalesce(max(id), 0) FROM sightings),
    (SELECT budget FROM ledger ORDER BY rowid DESC LIMIT 1)
);

DROP TABLE trained;

-- The Unix time of the latest review label or of add-data's latest progress; 0 after add-data ends.
ALTER TABLE store ADD COLUMN labeling_time REAL NOT NULL DEFAULT 0;
