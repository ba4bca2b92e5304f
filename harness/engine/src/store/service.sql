-- See service.rs. Runs and searches are named without foreign keys, since `gc` may remove them first.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    over INTEGER NOT NULL,
    job TEXT NOT NULL
) STRICT;
CREATE INDEX pending_jobs ON jobs (id) WHERE NOT over;

CREATE TABLE job_log (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    line TEXT NOT NULL
) STRICT;
CREATE INDEX log_by_job ON job_log (job);

CREATE TABLE regressions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    suite TEXT NOT NULL,
    state TEXT NOT NULL,
    live INTEGER NOT NULL, -- it has an open case, or a change that is not notified yet
    harm REAL NOT NULL,
    head TEXT NOT NULL, -- with only its worst case
    cases TEXT NOT NULL
) STRICT;
CREATE INDEX live_regressions ON regressions (suite) WHERE live;
CREATE INDEX regressions_by_state ON regressions (state, id);

CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    message TEXT NOT NULL
) STRICT;

-- Notifications that are not delivered yet.
CREATE TABLE deliveries (
    message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    hook TEXT NOT NULL, -- a digest, since the URL is a secret
    attempts INTEGER NOT NULL DEFAULT 0,
    due INTEGER NOT NULL DEFAULT 0, -- Unix seconds
    error TEXT,
    PRIMARY KEY (hook, message)
) STRICT;

-- Service state that survives a restart, such as the last commit seen on a branch.
CREATE TABLE marks (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;
