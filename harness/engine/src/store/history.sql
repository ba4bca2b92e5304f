-- See history.rs.
CREATE TABLE series (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    cell TEXT NOT NULL, -- the digest of the suite, workload and axes
    hardware TEXT NOT NULL,
    quantity TEXT NOT NULL,
    suite TEXT NOT NULL,
    workload TEXT NOT NULL,
    words TEXT NOT NULL, -- all its names in lower case, for filters
    name TEXT NOT NULL,
    anchor TEXT,
    summary TEXT, -- of its points; out of date while `stale`, and absent while there are none
    stale INTEGER NOT NULL DEFAULT 1,
    changed INTEGER, -- the time of its last change point, in Unix microseconds
    UNIQUE (cell, hardware, quantity)
);
CREATE INDEX series_by_change ON series (changed DESC, suite, workload, id, words) WHERE summary NOT NULL;
CREATE INDEX stale_series ON series (id) WHERE stale;

-- Points outlive their runs, and are clustered by series.
CREATE TABLE points (
    series INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
    time INTEGER NOT NULL, -- Unix microseconds
    run INTEGER NOT NULL,
    value REAL NOT NULL,
    level REAL, -- NULL if it was not paired with the anchor
    low REAL,
    high REAL,
    verdict INTEGER, -- its index in Verdict::ALL
    comparison INTEGER,
    restart INTEGER NOT NULL,
    setting INTEGER NOT NULL,
    PRIMARY KEY (series, time, run)
) WITHOUT ROWID;

-- The toolchain, commit and machine of a point.
CREATE TABLE settings (
    id INTEGER PRIMARY KEY,
    value TEXT NOT NULL UNIQUE
);
