-- What the site knows of its server's history. It has at most one row.
CREATE TABLE server_history (
    server_id TEXT NOT NULL,  -- identifies the authority of the server that the row describes
    checkpoint TEXT,  -- the latest Checkpoint as JSON
    model_version INTEGER  -- the latest version that the site has accepted
);
