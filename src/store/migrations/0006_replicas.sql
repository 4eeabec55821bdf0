-- How many wake-ups have been sent, so that a replica can tell that it has missed one.
ALTER TABLE installation ADD COLUMN wakeups BIGINT NOT NULL DEFAULT 0;

CREATE TABLE replicas (
    id       TEXT PRIMARY KEY,
    alive_at BIGINT NOT NULL
);
