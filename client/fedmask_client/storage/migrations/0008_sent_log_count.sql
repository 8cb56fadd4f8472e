-- The number of messages that a row stands for. `bytes` is their total.
ALTER TABLE events ADD COLUMN message_count INTEGER NOT NULL DEFAULT 1;
