-- What is plentiful and bounded. On SQLite it has a file of its own.
-- A line that begins with the name of a database is run on that one only.

-- The charts' means over `seconds` from `at`, which here is in seconds. See store/samples.rs.
CREATE TABLE samples (
    tier BIGINT NOT NULL,
    at BIGINT NOT NULL,
    -- A node's key, CLUSTER/GROUP, CLUSTER/ or /POOL.
    subject TEXT NOT NULL,
    seconds BIGINT NOT NULL,
    sample BYTEA NOT NULL,
    PRIMARY KEY (tier, at, subject)
);
CREATE TABLE rolled_up (tier BIGINT PRIMARY KEY, until BIGINT NOT NULL);

CREATE TABLE job_samples (
    key BIGSERIAL PRIMARY KEY,
    job_key BIGINT NOT NULL,
    at BIGINT NOT NULL,
    seconds BIGINT NOT NULL,
    sample BYTEA NOT NULL
);
CREATE INDEX job_samples_in_order ON job_samples (job_key, at);

-- Pieces of the output that jobs write to no file, by their place in the run's whole output.
CREATE TABLE output (
    grant_key BIGINT NOT NULL,
    subtask BIGINT NOT NULL,
    start_byte BIGINT NOT NULL,
    end_byte BIGINT NOT NULL,
    bytes BYTEA NOT NULL
);
CREATE UNIQUE INDEX output_in_order ON output (grant_key, subtask, end_byte, start_byte);

-- The latest result of each check. The node is empty for a whole cluster, and the cluster too for the head.
CREATE TABLE findings (
    name TEXT NOT NULL,
    cluster TEXT NOT NULL,
    node TEXT NOT NULL,
    -- 0 failed, 1 warning, 2 passed, 3 skipped.
    verdict BIGINT NOT NULL,
    detail TEXT NOT NULL,
    drained BIGINT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (name, cluster, node)
);
CREATE INDEX failed_findings ON findings (name) WHERE verdict = 0;

-- How far the log has read each stream: the audit trail, the jobs' events, and each agent's lines.
CREATE TABLE log_streams (name TEXT PRIMARY KEY, reached BIGINT NOT NULL);

CREATE TABLE log (
    -- The line's time, shifted left by 20 bits, and a counter.
    key BIGSERIAL PRIMARY KEY,
    severity TEXT NOT NULL,
    source TEXT NOT NULL,
    origin TEXT NOT NULL,
    cluster TEXT,
    -- The node and the person are in lower case.
    node TEXT,
    job BIGINT,
    person TEXT,
    message TEXT NOT NULL
);
CREATE INDEX log_by_source ON log (source, key);
CREATE INDEX log_by_node ON log (node, key) WHERE node IS NOT NULL;
CREATE INDEX log_by_job ON log (job, key) WHERE job IS NOT NULL;
CREATE INDEX log_by_person ON log (person, key) WHERE person IS NOT NULL;
CREATE INDEX log_of_warnings ON log (key) WHERE severity <> 'info';
CREATE INDEX log_of_errors ON log (key) WHERE severity = 'error';
-- PostgreSQL: CREATE EXTENSION IF NOT EXISTS pg_trgm;
-- PostgreSQL: CREATE INDEX log_text ON log USING gin (message gin_trgm_ops) WITH (gin_pending_list_limit = 256);
-- SQLite: CREATE VIRTUAL TABLE log_text USING fts5 (message, content = log, content_rowid = key, columnsize = 0, tokenize = trigram);
-- SQLite: CREATE TRIGGER log_added AFTER INSERT ON log BEGIN
-- SQLite:     INSERT INTO log_text (rowid, message) VALUES (new.key, new.message);
-- SQLite: END;
-- SQLite: CREATE TRIGGER log_dropped AFTER DELETE ON log BEGIN
-- SQLite:     INSERT INTO log_text (log_text, rowid, message) VALUES ('delete', old.key, old.message);
-- SQLite: END;
