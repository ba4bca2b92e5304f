CREATE TABLE searches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- Equal for the same request on the same machine, so that it can resume.
    key TEXT NOT NULL,
    finished INTEGER NOT NULL DEFAULT 0,
    -- The current state, updated while the search runs.
    finding TEXT NOT NULL
) STRICT;
CREATE INDEX searches_by_key ON searches (key) WHERE NOT finished;

-- The cached results of an unfinished search. The digest of a query covers the builds that it refers to.
CREATE TABLE search_answers (
    search INTEGER NOT NULL REFERENCES searches ON DELETE CASCADE,
    question TEXT NOT NULL,
    answer TEXT NOT NULL,
    PRIMARY KEY (search, question)
) STRICT, WITHOUT ROWID;
