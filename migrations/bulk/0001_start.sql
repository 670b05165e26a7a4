-- What is plentiful and bounded. On SQLite it has a file of its own.

-- Pieces of the output that jobs write to no file, by their place in the run's whole output.
CREATE TABLE output (
    grant_key BIGINT NOT NULL,
    subtask BIGINT NOT NULL,
    start_byte BIGINT NOT NULL,
    end_byte BIGINT NOT NULL,
    bytes BYTEA NOT NULL
);
CREATE UNIQUE INDEX output_in_order ON output (grant_key, subtask, end_byte, start_byte);
