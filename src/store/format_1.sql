-- Format 1 on PostgreSQL: the records. The fields are text, since jsonb would reorder them, and
-- refuses a NUL.
CREATE TABLE sandboxes (
    sequence bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    name text COLLATE "C",
    state text NOT NULL,
    provider text,
    owner text COLLATE "C",
    version bigint NOT NULL,
    held boolean NOT NULL,
    labels jsonb NOT NULL,
    fields text NOT NULL
);
CREATE UNIQUE INDEX by_name ON sandboxes (name) WHERE name IS NOT NULL AND state != 'removed';
CREATE INDEX by_old_name ON sandboxes (name) WHERE name IS NOT NULL AND state = 'removed';
CREATE INDEX by_age ON sandboxes (sequence) WHERE state != 'removed';
CREATE INDEX by_owner ON sandboxes (owner, sequence) WHERE state != 'removed';
CREATE INDEX by_label ON sandboxes USING gin (labels jsonb_path_ops) WHERE state != 'removed';
