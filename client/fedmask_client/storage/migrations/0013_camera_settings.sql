-- New camera settings take their defaults.
UPDATE cameras SET settings = json_insert(
    settings,
    '$.rotate', 'auto',
    '$.include', json('[]'),
    '$.line', NULL,
    '$.direction', 'both',
    '$.schedule', NULL,
    '$.timezone', NULL,
    '$.min_score', NULL,
    '$.capture_size', NULL,
    '$.capture_fps', NULL,
    '$.certificate', NULL
) WHERE json_valid(settings);

-- The seconds of a recording that have been counted.
ALTER TABLE cameras ADD COLUMN position REAL NOT NULL DEFAULT 0;

-- A URL's host may be a part of its password. It is hidden until the encrypted URL is parsed again.
ALTER TABLE cameras ADD COLUMN needs_check INTEGER NOT NULL DEFAULT 0;
UPDATE cameras SET needs_check = 1, shown = substr(shown, 1, instr(shown, '://') + 2) || '***'
WHERE shown GLOB '[a-z]*://*';
