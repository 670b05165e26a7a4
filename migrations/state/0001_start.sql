-- Written for PostgreSQL; the store respells BIGSERIAL and BYTEA for SQLite.
-- Times are milliseconds since 1970, flags are 0 or 1, and lists of words are joined by commas.
-- A line that begins with the name of a database is run on that one only.
-- A backup holds each table that has a line CREATE TABLE, in this order.

CREATE TABLE head (
    epoch BIGINT NOT NULL,
    -- Of the sequence that jobs, allocations and grants share.
    last_key BIGINT NOT NULL
);
INSERT INTO head VALUES (0, 0);

CREATE TABLE site (name TEXT PRIMARY KEY, json TEXT NOT NULL);

CREATE TABLE people (
    key BIGSERIAL PRIMARY KEY,
    name TEXT NOT NULL,
    -- Null for someone who was deleted, whose name is free and whose jobs stay theirs.
    lower_name TEXT,
    display_name TEXT NOT NULL,
    lower_display_name TEXT NOT NULL DEFAULT '',
    source TEXT NOT NULL,
    roles TEXT NOT NULL,
    account TEXT,
    disabled BIGINT NOT NULL,
    password_hash TEXT,
    -- These are explained at `Particulars`.
    mail TEXT,
    entry_id TEXT,
    sso_subject TEXT UNIQUE,
    sso_grant TEXT,
    must_change_password BIGINT NOT NULL DEFAULT 0,
    is_suspension BIGINT NOT NULL DEFAULT 0,
    totp_key TEXT,
    totp_step BIGINT,
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX people_by_name ON people (lower_name);
CREATE INDEX people_by_account ON people (account);

-- Sign-ins, API tokens, one-time links and recovery codes. Only a digest of the secret is kept.
CREATE TABLE credentials (
    key BIGSERIAL PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    person_key BIGINT NOT NULL REFERENCES people,
    name TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    used_at BIGINT,
    expires_at BIGINT
);
CREATE INDEX credentials_by_person ON credentials (person_key, kind, key);

CREATE TABLE favourites (
    key BIGSERIAL PRIMARY KEY,
    person_key BIGINT NOT NULL REFERENCES people,
    cluster TEXT NOT NULL,
    path TEXT NOT NULL
);
CREATE INDEX favourites_by_person ON favourites (person_key, cluster);

CREATE TABLE publications (
    app TEXT PRIMARY KEY,
    json TEXT NOT NULL
);

CREATE TABLE last_values (
    person_key BIGINT NOT NULL REFERENCES people,
    app TEXT NOT NULL,
    cluster TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (person_key, app)
);

CREATE TABLE personal_templates (
    person_key BIGINT NOT NULL REFERENCES people,
    lower_name TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (person_key, lower_name)
);

CREATE TABLE audit (
    key BIGSERIAL PRIMARY KEY,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    door TEXT NOT NULL,
    origin TEXT NOT NULL,
    action TEXT NOT NULL,
    message TEXT NOT NULL
);

CREATE INDEX failed_sign_ins ON audit (actor, key) WHERE action = 'person.sign_in_failed';

CREATE TABLE incidents (
    key BIGSERIAL PRIMARY KEY,
    ended_at BIGINT,
    -- What lists show. The whole, which may name thousands of nodes, is in json.
    summary TEXT NOT NULL,
    json TEXT NOT NULL
);
CREATE INDEX open_incidents ON incidents (key) WHERE ended_at IS NULL;

CREATE TABLE incident_jobs (
    incident_key BIGINT NOT NULL REFERENCES incidents ON DELETE CASCADE,
    job_key BIGINT NOT NULL,
    PRIMARY KEY (incident_key, job_key)
);
CREATE INDEX incident_jobs_by_job ON incident_jobs (job_key);

CREATE TABLE alert_messages (
    key BIGSERIAL PRIMARY KEY,
    incident_key BIGINT NOT NULL REFERENCES incidents ON DELETE CASCADE,
    recipient TEXT NOT NULL,
    is_all_clear BIGINT NOT NULL,
    summary TEXT NOT NULL,
    tries BIGINT NOT NULL DEFAULT 0,
    failure TEXT NOT NULL DEFAULT '',
    sent_at BIGINT,
    -- Null once it is sent or given up.
    due_at BIGINT
);
CREATE INDEX alert_messages_by_incident ON alert_messages (incident_key);
CREATE INDEX due_alert_messages ON alert_messages (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE clusters (name TEXT PRIMARY KEY, last_job_id BIGINT NOT NULL);

-- A cluster's policy, users' limits, reservations, projects and job templates. Names are in lower case.
CREATE TABLE rules (
    cluster TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (cluster, kind, name)
);

CREATE TABLE join_tokens (
    key BIGSERIAL PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    cluster TEXT NOT NULL,
    -- What a node that joins with it becomes.
    state TEXT NOT NULL,
    roles TEXT NOT NULL,
    template TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE node_templates (name TEXT PRIMARY KEY, json TEXT NOT NULL);

-- Who is in a group is told by the nodes.
CREATE TABLE node_groups (
    cluster TEXT NOT NULL,
    -- Lower case.
    name TEXT NOT NULL,
    description TEXT NOT NULL,
    -- Of a whole node, in millionths.
    hourly_rate BIGINT,
    PRIMARY KEY (cluster, name)
);

CREATE TABLE nodes (
    key BIGSERIAL PRIMARY KEY,
    cluster TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Lower case, with numbers padded so that node2 comes before node10.
    sort_name TEXT NOT NULL,
    -- Of its agent's public key. Removing the node revokes the key.
    fingerprint TEXT UNIQUE,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    unavailable_reason TEXT NOT NULL DEFAULT '',
    health TEXT NOT NULL,
    roles TEXT NOT NULL,
    node_groups TEXT NOT NULL,
    template TEXT NOT NULL DEFAULT '',
    pool TEXT NOT NULL DEFAULT '',
    location TEXT NOT NULL DEFAULT '',
    -- JSON, while it is being provisioned or rebooted.
    operation TEXT,
    address TEXT NOT NULL,
    cores BIGINT NOT NULL,
    memory_mb BIGINT NOT NULL,
    facts TEXT NOT NULL,
    reading TEXT NOT NULL,
    -- As its scheduler says. If null, the sums of its allocations.
    held_cores BIGINT,
    held_memory_mb BIGINT,
    joined_at BIGINT NOT NULL,
    seen_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX nodes_by_name ON nodes (cluster, LOWER(name));
CREATE INDEX nodes_in_order ON nodes (sort_name, key);
CREATE INDEX nodes_in_operation ON nodes (key) WHERE operation IS NOT NULL;
CREATE INDEX nodes_of_pools ON nodes (key) WHERE pool <> '';

-- An elastic pool's settings, members and open operations.
CREATE TABLE pools (name TEXT PRIMARY KEY, json TEXT NOT NULL);

CREATE TABLE pool_operations (
    pool TEXT NOT NULL,
    id BIGINT NOT NULL,
    ended_at BIGINT,
    json TEXT NOT NULL,
    PRIMARY KEY (pool, id)
);

CREATE TABLE pool_log (
    key BIGSERIAL PRIMARY KEY,
    pool TEXT NOT NULL,
    operation BIGINT,
    at BIGINT NOT NULL,
    severity TEXT NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX pool_log_by_pool ON pool_log (pool, key);
CREATE INDEX pool_log_by_operation ON pool_log (pool, operation, key);
CREATE INDEX pool_log_by_time ON pool_log (at);

-- Imported, and not joined yet.
CREATE TABLE expected_nodes (
    cluster TEXT NOT NULL,
    -- Lower case.
    name TEXT NOT NULL,
    mac_addresses TEXT NOT NULL,
    template TEXT NOT NULL,
    node_groups TEXT NOT NULL,
    location TEXT NOT NULL,
    PRIMARY KEY (cluster, name)
);

-- Pieces of what each node's latest provisioning printed.
CREATE TABLE provisioning_log (
    key BIGSERIAL PRIMARY KEY,
    node_key BIGINT NOT NULL REFERENCES nodes ON DELETE CASCADE,
    text TEXT NOT NULL
);
CREATE INDEX provisioning_log_by_node ON provisioning_log (node_key, key);

CREATE TABLE jobs (
    key BIGINT PRIMARY KEY,
    cluster TEXT NOT NULL,
    id BIGINT NOT NULL,
    name TEXT NOT NULL,
    -- Null for a job that was submitted outside the portal.
    owner_key BIGINT REFERENCES people,
    -- The owner's key, or else @ and the OS account, so that one index finds all of a person's jobs.
    belongs_to TEXT NOT NULL,
    owner TEXT NOT NULL,
    account TEXT NOT NULL,
    project TEXT NOT NULL,
    -- Name, project and owner in lower case, which SQLite cannot make beyond ASCII.
    search_text TEXT NOT NULL,
    lower_owner TEXT NOT NULL,
    priority BIGINT NOT NULL,
    cores BIGINT NOT NULL,
    time_limit_seconds BIGINT,
    submitted_at BIGINT NOT NULL,
    idempotency_key TEXT,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    last_error TEXT NOT NULL,
    counts TEXT NOT NULL,
    cores_in_use BIGINT NOT NULL,
    nodes TEXT NOT NULL,
    cpu_ms BIGINT NOT NULL,
    core_ms BIGINT NOT NULL,
    gpu_ms BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    peak_memory_mb BIGINT NOT NULL,
    held_memory_mb BIGINT NOT NULL,
    facts TEXT NOT NULL,
    started_at BIGINT,
    ended_at BIGINT,
    -- JSON that only the job's backend reads.
    backend_state TEXT NOT NULL
);
CREATE INDEX jobs_by_id ON jobs (id, cluster, key);
CREATE INDEX jobs_by_cluster ON jobs (cluster, key);
CREATE INDEX jobs_by_owner ON jobs (belongs_to, key);
CREATE INDEX jobs_by_state ON jobs (state, key, cluster);
CREATE INDEX jobs_by_project ON jobs (project, key);
CREATE INDEX jobs_by_name ON jobs (search_text, key);
CREATE INDEX jobs_by_owner_name ON jobs (lower_owner, key);
CREATE INDEX jobs_by_priority ON jobs (priority, key);
CREATE INDEX jobs_by_end ON jobs (ended_at) WHERE ended_at IS NOT NULL;
-- PostgreSQL: CREATE EXTENSION IF NOT EXISTS pg_trgm;
-- PostgreSQL: CREATE INDEX job_text ON jobs USING gin (search_text gin_trgm_ops) WITH (gin_pending_list_limit = 256);
-- SQLite: CREATE VIRTUAL TABLE job_text USING fts5
-- SQLite:     (search_text, content = jobs, content_rowid = key, columnsize = 0, tokenize = 'trigram case_sensitive 1');
-- SQLite: CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
-- SQLite:     INSERT INTO job_text (rowid, search_text) VALUES (new.key, new.search_text);
-- SQLite: END;
-- SQLite: CREATE TRIGGER job_renamed AFTER UPDATE OF search_text ON jobs WHEN new.search_text <> old.search_text BEGIN
-- SQLite:     INSERT INTO job_text (job_text, rowid, search_text) VALUES ('delete', old.key, old.search_text);
-- SQLite:     INSERT INTO job_text (rowid, search_text) VALUES (new.key, new.search_text);
-- SQLite: END;
-- SQLite: CREATE TRIGGER job_dropped AFTER DELETE ON jobs BEGIN
-- SQLite:     INSERT INTO job_text (job_text, rowid, search_text) VALUES ('delete', old.key, old.search_text);
-- SQLite: END;
CREATE UNIQUE INDEX jobs_by_idempotency_key ON jobs (owner_key, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- In Slurm each task is a job, with an id of its own.
CREATE TABLE other_job_ids (id BIGINT NOT NULL, job_key BIGINT NOT NULL REFERENCES jobs, PRIMARY KEY (id, job_key));
CREATE INDEX other_job_ids_by_job ON other_job_ids (job_key);

-- Those that a scheduler has been sent, and has not answered yet.
CREATE TABLE open_submissions (token TEXT PRIMARY KEY, cluster TEXT NOT NULL, json TEXT NOT NULL);

CREATE TABLE job_specs (job_key BIGINT PRIMARY KEY REFERENCES jobs, json TEXT NOT NULL);

-- Mails and webhooks that jobs have asked for, until they are sent.
CREATE TABLE notifications (
    job_key BIGINT NOT NULL REFERENCES jobs,
    is_of_end BIGINT NOT NULL,
    is_webhook BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    PRIMARY KEY (job_key, is_of_end, is_webhook)
);

CREATE TABLE job_events (
    key BIGSERIAL PRIMARY KEY,
    job_key BIGINT NOT NULL REFERENCES jobs,
    at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX job_events_by_job ON job_events (job_key, key);

CREATE TABLE tasks (
    job_key BIGINT NOT NULL REFERENCES jobs,
    number BIGINT NOT NULL,
    reason TEXT NOT NULL,
    counts TEXT NOT NULL,
    -- Subtasks with no attempt that counts, as ranges: 1-5,9.
    queued TEXT NOT NULL,
    canceled TEXT NOT NULL,
    unknown TEXT NOT NULL,
    -- A sweep's values as ranges, where the scheduler and not the job's description says what they are.
    ranges TEXT NOT NULL,
    PRIMARY KEY (job_key, number)
);

CREATE TABLE attempts (
    job_key BIGINT NOT NULL,
    task BIGINT NOT NULL,
    subtask BIGINT NOT NULL,
    -- Orders the attempts of a subtask, and finds their kept output.
    grant_key BIGINT NOT NULL,
    value BIGINT,
    state TEXT NOT NULL,
    superseded BIGINT NOT NULL,
    node TEXT NOT NULL,
    hosts TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    exit_code BIGINT,
    cause TEXT,
    reason TEXT NOT NULL,
    last_error TEXT NOT NULL,
    cpu_ms BIGINT NOT NULL,
    peak_memory_kb BIGINT NOT NULL,
    output_bytes BIGINT NOT NULL,
    stdout TEXT NOT NULL,
    stderr TEXT NOT NULL,
    PRIMARY KEY (job_key, task, subtask, grant_key)
);
CREATE INDEX attempts_of_note ON attempts (job_key, task, state, subtask) WHERE state <> 'finished';

-- What jobs hold now.
CREATE TABLE allocations (
    key BIGINT PRIMARY KEY,
    job_key BIGINT NOT NULL REFERENCES jobs,
    node_key BIGINT NOT NULL,
    cores BIGINT NOT NULL,
    memory_mb BIGINT NOT NULL,
    -- A bit for each of the node's GPUs.
    gpus BIGINT NOT NULL,
    -- In millionths.
    hourly_cost BIGINT NOT NULL,
    backend_state TEXT NOT NULL
);
CREATE INDEX allocations_by_node ON allocations (node_key);
CREATE INDEX allocations_by_job ON allocations (job_key);

-- The reports' totals for each hour. They refer to no job, and so outlast them.
CREATE TABLE usage (
    hour BIGINT NOT NULL,
    cluster TEXT NOT NULL,
    -- As in `jobs`.
    belongs_to TEXT NOT NULL,
    owner TEXT NOT NULL,
    project TEXT NOT NULL,
    -- Of the nodes that the work ran on; in Slurm, its partition.
    node_groups TEXT NOT NULL,
    core_ms BIGINT NOT NULL,
    cpu_ms BIGINT NOT NULL,
    gpu_ms BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    started BIGINT NOT NULL,
    wait_ms BIGINT NOT NULL,
    finished BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    canceled BIGINT NOT NULL,
    longest_wait_ms BIGINT NOT NULL,
    PRIMARY KEY (hour, cluster, belongs_to, owner, project, node_groups)
);
CREATE INDEX usage_by_owner ON usage (belongs_to, hour);
CREATE INDEX usage_by_project ON usage (project, cluster, hour);

-- What approved compute nodes had in each hour, how much of it could take work, and how much was held.
CREATE TABLE capacity (
    hour BIGINT NOT NULL,
    cluster TEXT NOT NULL,
    -- Empty for the whole cluster.
    node_group TEXT NOT NULL,
    core_seconds BIGINT NOT NULL,
    up_core_seconds BIGINT NOT NULL,
    held_core_seconds BIGINT NOT NULL,
    up_gpu_seconds BIGINT NOT NULL,
    held_gpu_seconds BIGINT NOT NULL,
    PRIMARY KEY (hour, cluster, node_group)
);

-- Jobs that ended with most of their cores' time unused.
CREATE TABLE wasteful_jobs (
    key BIGINT PRIMARY KEY,
    ended_at BIGINT NOT NULL,
    cluster TEXT NOT NULL,
    belongs_to TEXT NOT NULL,
    owner TEXT NOT NULL,
    project TEXT NOT NULL,
    idle_core_ms BIGINT NOT NULL,
    json TEXT NOT NULL
);
CREATE INDEX wasteful_jobs_by_time ON wasteful_jobs (ended_at);

-- Interactive apps, until a week after they are over.
CREATE TABLE launches (
    key BIGSERIAL PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    owner_key BIGINT NOT NULL REFERENCES people,
    app TEXT NOT NULL,
    title TEXT NOT NULL,
    job_key BIGINT NOT NULL,
    -- JSON: how the app listens.
    way TEXT NOT NULL,
    -- JSON: the form's values that are not its defaults.
    chosen TEXT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    last_lines TEXT NOT NULL,
    changed_at BIGINT NOT NULL
);
CREATE INDEX launches_by_owner ON launches (owner_key, key);

-- Open shells. A closed one stays until its node has hung it up.
CREATE TABLE shells (
    key BIGSERIAL PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    owner_key BIGINT NOT NULL REFERENCES people,
    account TEXT NOT NULL,
    cluster TEXT NOT NULL,
    node_key BIGINT NOT NULL,
    node TEXT NOT NULL,
    job_id BIGINT,
    opened_at BIGINT NOT NULL,
    is_closed BIGINT NOT NULL
);
CREATE INDEX shells_by_owner ON shells (owner_key);
