-- The site releases no mask rates up to this UTC day, as YYYY-MM-DD, even if its ledger is lost.
ALTER TABLE ledger_position ADD COLUMN last_spent_day TEXT;
