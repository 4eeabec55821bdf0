-- The answers that run tasks wait for. `state` holds a token until TFE has the answer, and is null from then on.
CREATE TABLE callbacks (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    state      TEXT
);

-- Commits that have runs, in the repositories that the settings list.
CREATE TABLE commits (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    state      TEXT NOT NULL
);

-- For each commit and workspace, the runs that count: a speculative plan for each pull request, and one that can apply.
CREATE TABLE commit_runs (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    commit_id  TEXT NOT NULL,
    state      TEXT NOT NULL
);
CREATE INDEX commit_runs_by_commit ON commit_runs (commit_id, id);
CREATE INDEX commit_runs_by_expiry ON commit_runs (expires_at);

-- The comments and commit statuses that forges have been sent.
CREATE TABLE forge_posts (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    state      TEXT NOT NULL
);
