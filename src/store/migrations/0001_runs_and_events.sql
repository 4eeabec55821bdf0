-- Times are Unix milliseconds. Organizations and workspaces are in lower case.
-- The words in braces are filled in for each dialect.

-- One row.
CREATE TABLE installation (
    source       TEXT NOT NULL,
    last_event   BIGINT NOT NULL,
    pruned_event BIGINT NOT NULL,
    alive_at     BIGINT,
    swept_at     BIGINT
);

-- `state` is the whole run. The other columns, but for the lease, are copies to search by.
CREATE TABLE runs (
    id           TEXT PRIMARY KEY,
    organization TEXT NOT NULL,
    workspace    TEXT NOT NULL,
    workspace_id TEXT NOT NULL,
    phase        TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    finished_at  BIGINT,
    check_at     BIGINT,
    resting      BIGINT NOT NULL,
    in_queue     BIGINT NOT NULL,
    leased_until BIGINT NOT NULL DEFAULT 0,
    state        TEXT NOT NULL
);
CREATE INDEX runs_by_age ON runs (created_at, id);
CREATE INDEX runs_by_workspace ON runs (workspace, created_at, id);
CREATE INDEX runs_by_phase ON runs (phase, created_at, id);
CREATE INDEX runs_due ON runs (resting, check_at) WHERE check_at IS NOT NULL;
CREATE INDEX runs_in_queue ON runs (workspace_id, created_at) WHERE in_queue = 1;
CREATE INDEX runs_finished ON runs (finished_at) WHERE finished_at IS NOT NULL;

CREATE TABLE events (
    sequence     {integer_key},
    id           TEXT NOT NULL,
    type         TEXT NOT NULL,
    subject      TEXT NOT NULL,
    organization TEXT NOT NULL,
    workspace    TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    data         TEXT NOT NULL
);

-- A scan, if one is owed, lists the runs created after `scan_since`.
CREATE TABLE organizations (
    name          TEXT PRIMARY KEY,
    scan_since    BIGINT,
    scan_at       BIGINT,
    scan_request  BIGINT NOT NULL DEFAULT 0,
    scan_failures BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE seen_notices (
    digest     TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

CREATE TABLE unreadable_webhooks (
    digest      TEXT PRIMARY KEY,
    received_at BIGINT NOT NULL,
    reason      TEXT NOT NULL,
    body        {bytes} NOT NULL
);
CREATE INDEX unreadable_webhooks_by_age ON unreadable_webhooks (received_at, digest);
