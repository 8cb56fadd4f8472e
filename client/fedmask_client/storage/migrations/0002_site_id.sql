-- The name of the site's directory under $XDG_STATE_HOME/fedmask. The first open sets it.
ALTER TABLE store ADD COLUMN site_id TEXT;
-- Where the key file was last written. It is shown in errors, and never opened.
ALTER TABLE store ADD COLUMN key_path TEXT;
