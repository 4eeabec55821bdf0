-- `attention` is null once the run has ended. `words` is what a search looks through.
ALTER TABLE runs ADD COLUMN attention BIGINT;
ALTER TABLE runs ADD COLUMN updated_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN words TEXT NOT NULL DEFAULT '';
UPDATE runs SET updated_at = created_at, words = workspace,
    attention = CASE WHEN finished_at IS NOT NULL THEN NULL WHEN phase LIKE 'needs%' THEN 1 ELSE 0 END;
CREATE INDEX runs_live ON runs (attention, updated_at, workspace) WHERE attention IS NOT NULL;

-- `failed_run` is the verdict of the run that was created at `judged_at`; `drift` is how many
-- resources the assessment of `assessed_at` found drifted, or 0 if it did not say.
CREATE TABLE workspaces (
    workspace   TEXT PRIMARY KEY,
    judged_at   BIGINT NOT NULL DEFAULT 0,
    failed_run  TEXT,
    assessed_at BIGINT NOT NULL DEFAULT 0,
    drift       BIGINT
){keyed};

-- Counts for the charts, so that drawing one costs the same however many runs there are.
-- Each is kept for the minute, the hour and the day; `width` says which.
CREATE TABLE outcomes (
    width     BIGINT NOT NULL,
    begins_at BIGINT NOT NULL,
    workspace TEXT NOT NULL,
    applied   BIGINT NOT NULL,
    planned   BIGINT NOT NULL,
    errored   BIGINT NOT NULL,
    stopped   BIGINT NOT NULL,
    PRIMARY KEY (width, begins_at, workspace)
){keyed};

CREATE TABLE traffic (
    width     BIGINT NOT NULL,
    begins_at BIGINT NOT NULL,
    webhooks  BIGINT NOT NULL,
    calls     BIGINT NOT NULL,
    PRIMARY KEY (width, begins_at)
){keyed};
