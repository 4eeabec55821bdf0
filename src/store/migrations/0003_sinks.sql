-- Events up to `read_to` have been filtered into `deliveries`; the later ones wait in the log.
-- `seen_at` is when the sink was last in the settings.
CREATE TABLE sinks (
    name    TEXT PRIMARY KEY,
    read_to BIGINT NOT NULL,
    seen_at BIGINT NOT NULL,
    state   TEXT NOT NULL
);

-- `due_at` is null for a dead letter, and while an earlier event of the subject is owed.
CREATE TABLE deliveries (
    sink     TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    subject  TEXT NOT NULL,
    attempts BIGINT NOT NULL DEFAULT 0,
    due_at   BIGINT,
    dead_at  BIGINT,
    answer   TEXT,
    PRIMARY KEY (sink, sequence)
);
CREATE INDEX deliveries_due ON deliveries (sink, due_at, sequence) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_owed ON deliveries (sink, subject, sequence) WHERE dead_at IS NULL;
CREATE INDEX deliveries_dead ON deliveries (sequence) WHERE dead_at IS NOT NULL;
