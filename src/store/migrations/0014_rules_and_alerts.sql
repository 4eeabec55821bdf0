-- How far each rule has read the log and followed its schedule.
CREATE TABLE rules (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    state      TEXT NOT NULL
);

-- What rules have done or are about to do. `due_at` is null once nothing is left to do. `run_id` is the run that it acts on.
CREATE TABLE firings (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    rule       TEXT NOT NULL,
    run_id     TEXT,
    due_at     BIGINT,
    began_at   BIGINT,
    decided_at BIGINT,
    state      TEXT NOT NULL
);
CREATE INDEX firings_by_due ON firings (rule, due_at);
CREATE INDEX firings_by_beginning ON firings (rule, began_at);
CREATE INDEX firings_by_decision ON firings (rule, decided_at);
CREATE INDEX firings_by_expiry ON firings (expires_at);

-- For each paging sink and workspace, the alerts that may be open.
CREATE TABLE alerts (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    state      TEXT NOT NULL
);
