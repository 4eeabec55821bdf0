CREATE TABLE rollouts (
    id          TEXT PRIMARY KEY,
    created_at  BIGINT NOT NULL,
    finished_at BIGINT,
    state       TEXT NOT NULL
);
CREATE INDEX rollouts_by_age ON rollouts (created_at, id);
