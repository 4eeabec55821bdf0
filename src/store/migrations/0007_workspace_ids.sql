-- What each workspace is called now. Rights go by this, and not by the name in a run or an event.
-- `spelling` keeps the case. `named_at` dates the evidence, and `former` is the name before it.
-- For a workspace whose id is not known, the name stands in as its `id`.
CREATE TABLE workspace_names (
    id        TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    spelling  TEXT NOT NULL,
    former    TEXT,
    named_at  BIGINT NOT NULL
){keyed};
CREATE INDEX workspace_names_by_name ON workspace_names (workspace);

CREATE TEMPORARY TABLE sightings AS
    SELECT workspace_id, workspace, MAX(updated_at) AS seen_at FROM runs GROUP BY 1, 2
    UNION ALL
    SELECT workspace_id, workspace, MAX(created_at) FROM operations GROUP BY 1, 2;

INSERT INTO workspace_names (id, workspace, spelling, named_at)
SELECT workspace_id, workspace, workspace, seen_at FROM (
    SELECT sightings.*, ROW_NUMBER() OVER (PARTITION BY workspace_id ORDER BY seen_at DESC) AS place FROM sightings
) AS ranked WHERE place = 1;

-- The last workspace to have had each name.
CREATE TEMPORARY TABLE holders AS
SELECT workspace, workspace_id FROM (
    SELECT sightings.*, ROW_NUMBER() OVER (PARTITION BY workspace ORDER BY seen_at DESC) AS place FROM sightings
) AS ranked WHERE place = 1;

-- These two take the place of `workspaces` and `outcomes`, which went by name. The old tables stay,
-- empty, so that a replica of the release before can still commit during a rolling upgrade.
CREATE TABLE workspace_health (
    workspace_id TEXT PRIMARY KEY,
    judged_at    BIGINT NOT NULL DEFAULT 0,
    failed_run   TEXT,
    assessed_at  BIGINT NOT NULL DEFAULT 0,
    drift        BIGINT
){keyed};

INSERT INTO workspace_health
SELECT id, judged_at, failed_run, assessed_at, drift FROM (
    SELECT COALESCE(workspace_id, workspace) AS id, judged_at, failed_run, assessed_at, drift, ROW_NUMBER() OVER (
        PARTITION BY COALESCE(workspace_id, workspace) ORDER BY judged_at DESC, assessed_at DESC
    ) AS place
    FROM workspaces LEFT JOIN holders USING (workspace)
) AS ranked WHERE place = 1;

CREATE TABLE workspace_outcomes (
    width        BIGINT NOT NULL,
    begins_at    BIGINT NOT NULL,
    workspace_id TEXT NOT NULL,
    applied      BIGINT NOT NULL,
    planned      BIGINT NOT NULL,
    errored      BIGINT NOT NULL,
    stopped      BIGINT NOT NULL,
    PRIMARY KEY (width, begins_at, workspace_id)
){keyed};

INSERT INTO workspace_outcomes
SELECT width, begins_at, COALESCE(workspace_id, workspace), SUM(applied), SUM(planned), SUM(errored), SUM(stopped)
FROM outcomes LEFT JOIN holders USING (workspace) GROUP BY 1, 2, 3;

INSERT INTO workspace_names (id, workspace, spelling, named_at)
SELECT workspace, workspace, workspace, 0
FROM (SELECT workspace FROM workspaces UNION SELECT workspace FROM outcomes) AS named
WHERE workspace NOT IN (SELECT workspace FROM holders);

DELETE FROM workspaces;
DELETE FROM outcomes;
DROP TABLE sightings;
DROP TABLE holders;

-- Null in the events of format 1 about runs and operations: their subjects have it.
ALTER TABLE events ADD COLUMN workspace_id TEXT;

DROP INDEX runs_by_workspace;
CREATE INDEX runs_by_workspace_id ON runs (workspace_id, created_at, id);
CREATE INDEX operations_by_workspace_id ON operations (workspace_id, created_at, id);
CREATE INDEX operations_by_standing ON operations (standing, created_at, id);
CREATE INDEX operations_unfinished ON operations (workspace_id, turn) WHERE finished_at IS NULL;

CREATE TABLE rollout_workspaces (
    rollout_id   TEXT NOT NULL,
    workspace_id TEXT NOT NULL,
    PRIMARY KEY (rollout_id, workspace_id)
){keyed};
CREATE INDEX rollout_workspaces_by_workspace ON rollout_workspaces (workspace_id);
