-- 'page' for an action on the operator's page, and NULL for a command or the server's own event.
ALTER TABLE events ADD COLUMN source TEXT;
