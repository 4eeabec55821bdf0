-- When we concluded that TFE has deleted the run. Retention counts from then.
ALTER TABLE runs ADD COLUMN lost_at BIGINT;
CREATE INDEX runs_lost ON runs (lost_at) WHERE lost_at IS NOT NULL;

ALTER TABLE rollouts ADD COLUMN has_variables BIGINT NOT NULL DEFAULT 0;
CREATE INDEX rollouts_with_variables ON rollouts (finished_at) WHERE has_variables = 1;

-- Documents that could not be read, moved here from the table that `source` names.
CREATE TABLE unreadable_records (
    source       TEXT NOT NULL,
    id           TEXT NOT NULL,
    set_aside_at BIGINT NOT NULL,
    reason       TEXT NOT NULL,
    document     {bytes} NOT NULL,
    PRIMARY KEY (source, id, set_aside_at)
);
