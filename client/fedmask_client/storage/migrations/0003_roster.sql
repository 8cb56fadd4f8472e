-- full_model: the roster that the administrator approved, and another that the server proposed.
CREATE TABLE rosters (
    status TEXT PRIMARY KEY,  -- 'approved' or 'proposed'
    code TEXT NOT NULL,
    members TEXT NOT NULL  -- a JSON object of fingerprints by site name
);

-- full_model: the contributions that the site has sent since its labels last changed.
CREATE TABLE releases (
    split TEXT PRIMARY KEY,  -- a DataSplit
    release_count INTEGER NOT NULL
);
INSERT INTO releases SELECT 'training', count(*) FROM trained;
