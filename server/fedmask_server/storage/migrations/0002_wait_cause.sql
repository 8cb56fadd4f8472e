-- A WaitCause while the server waits, and NULL otherwise.
ALTER TABLE activity ADD COLUMN wait_cause TEXT;
