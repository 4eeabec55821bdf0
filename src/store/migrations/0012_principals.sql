-- Those through the OpenID provider. `id` is a digest of the cookie or of the command line's credential.
CREATE TABLE sign_ins (
    id           TEXT PRIMARY KEY,
    expires_at   BIGINT NOT NULL,
    signed_in_at BIGINT NOT NULL,
    name         TEXT NOT NULL,
    subject      TEXT NOT NULL,
    state        TEXT NOT NULL
);
CREATE INDEX sign_ins_by_name ON sign_ins (name);
CREATE INDEX sign_ins_by_subject ON sign_ins (subject);

-- Those that were set through the API. One that has ended stays a while, to judge applies that are learnt of late.
CREATE TABLE freezes (
    id         TEXT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    ends_at    BIGINT,
    state      TEXT NOT NULL
);

-- When each policy of the settings was first loaded. An apply from before that went around nothing.
CREATE TABLE policies (
    name  TEXT PRIMARY KEY,
    since BIGINT NOT NULL
);

-- The columns between `created_at` and `state` are for searching, and in lower case.
CREATE TABLE audit (
    sequence     BIGINT PRIMARY KEY,
    id           TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    type         TEXT NOT NULL,
    outcome      TEXT NOT NULL,
    actor        TEXT,
    person       TEXT,
    subject      TEXT,
    workspace    TEXT,
    workspace_id TEXT,
    state        TEXT NOT NULL
);
CREATE INDEX audit_by_time ON audit (created_at);

-- As JSON. A policy counts them among the authors of a run of this upload.
ALTER TABLE uploads ADD COLUMN uploader TEXT;
