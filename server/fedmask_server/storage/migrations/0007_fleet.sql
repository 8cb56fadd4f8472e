-- Each group's noised sum of one day.
CREATE TABLE fleet_sums (
    day TEXT NOT NULL,  -- in UTC, as YYYY-MM-DD
    sites TEXT NOT NULL,  -- a JSON array of the group's sorted names
    daily_sum TEXT NOT NULL,  -- a DailySum as a JSON array, or null if a site withheld the day
    PRIMARY KEY (day, sites)
) WITHOUT ROWID;

-- Why the latest collection did not sum a group.
CREATE TABLE fleet_problems (description TEXT NOT NULL);
