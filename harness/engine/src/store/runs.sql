-- See runs.rs. Ids are never reused, so that a link to a removed run cannot lead to another.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    started INTEGER NOT NULL, -- Unix seconds
    suite TEXT NOT NULL,
    identity TEXT NOT NULL UNIQUE, -- the same in every store that it is imported into
    head TEXT NOT NULL, -- the Run without its cells and comparisons
    verdicts TEXT NOT NULL DEFAULT '{}' -- the count of each verdict
);
CREATE INDEX runs_by_suite ON runs (suite, id);

CREATE TABLE cells (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    workload TEXT NOT NULL,
    label TEXT NOT NULL,
    artifact TEXT,
    summary TEXT NOT NULL, -- the CellResult without commands and samples
    details TEXT NOT NULL REFERENCES details
);
CREATE INDEX cells_by_run ON cells (run, workload, label);
CREATE INDEX cells_by_details ON cells (details);

CREATE TABLE comparisons (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    verdict TEXT NOT NULL,
    summary TEXT NOT NULL, -- the Comparison without samples
    details TEXT NOT NULL REFERENCES details
);
CREATE INDEX comparisons_by_run ON comparisons (run, verdict);
CREATE INDEX comparisons_by_details ON comparisons (details);

-- Samples and commands, content-addressed: an unchanged run repeats them all.
CREATE TABLE details (
    digest TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
