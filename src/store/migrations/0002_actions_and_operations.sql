-- From the marker in the run's message.
ALTER TABLE runs ADD COLUMN operation_id TEXT;
CREATE INDEX runs_by_operation ON runs (operation_id) WHERE operation_id IS NOT NULL;

-- Work that is owed. While somebody holds the lease, `ready_at` is when it lapses, and
-- `again_at` keeps any wake-up that came meanwhile.
CREATE TABLE jobs (
    kind     TEXT NOT NULL,
    subject  TEXT NOT NULL,
    ready_at BIGINT NOT NULL,
    lease    TEXT,
    again_at BIGINT,
    PRIMARY KEY (kind, subject)
);
CREATE INDEX jobs_ready ON jobs (kind, ready_at);

CREATE TABLE action_requests (
    id         TEXT PRIMARY KEY,
    run_id     TEXT NOT NULL,
    made_at    BIGINT NOT NULL,
    settled_at BIGINT,
    state      TEXT NOT NULL
);
CREATE INDEX action_requests_open ON action_requests (run_id, made_at) WHERE settled_at IS NULL;
CREATE INDEX action_requests_settled ON action_requests (settled_at) WHERE settled_at IS NOT NULL;

-- `turn` orders a workspace's applies and destroys, and is null for the other kinds.
CREATE TABLE operations (
    id           TEXT PRIMARY KEY,
    organization TEXT NOT NULL,
    workspace    TEXT NOT NULL,
    workspace_id TEXT NOT NULL,
    turn         BIGINT,
    has_revision BIGINT NOT NULL,
    standing     TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    finished_at  BIGINT,
    state        TEXT NOT NULL
);
CREATE INDEX operations_by_age ON operations (created_at, id);
CREATE INDEX operations_by_turn ON operations (workspace_id, turn);
CREATE INDEX operations_finished ON operations (finished_at) WHERE finished_at IS NOT NULL;

-- The runs that have begun applying. A workspace's latest outlasts retention.
-- `began_at` is by TFE's clock, in whole seconds; `learnt_at` is by ours.
CREATE TABLE applies (
    run_id       TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL,
    began_at     BIGINT NOT NULL,
    learnt_at    BIGINT NOT NULL
);
CREATE INDEX applies_by_workspace ON applies (workspace_id, began_at);
CREATE INDEX applies_by_age ON applies (learnt_at);

-- Small records that are kept for a while, such as the answer for an idempotency key.
CREATE TABLE memos (
    name       TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    value      TEXT NOT NULL
);
CREATE INDEX memos_by_expiry ON memos (expires_at);
