-- Format 2 on PostgreSQL: notes, events, and the nodes of a fleet. Each function is called as a
-- transaction of its own. Whoever takes several locks takes a record's first, then an owner's, then
-- a seat's, and a node's last. Only this database's clock is read.
CREATE TABLE notes (
    kind text COLLATE "C",
    key text COLLATE "C",
    value text NOT NULL,
    expires_ms bigint,
    written bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (kind, key)
);
CREATE INDEX by_expiry ON notes (expires_ms) WHERE expires_ms IS NOT NULL;

-- The event's own members are here for the trigger, which could not read them out of the fields.
ALTER TABLE sandboxes
    ADD node text COLLATE "C",
    ADD memory_bytes bigint NOT NULL DEFAULT 0,
    ADD event text NOT NULL DEFAULT '{}';
CREATE INDEX by_node ON sandboxes (node, sequence) WHERE state != 'removed';
CREATE INDEX by_held ON sandboxes (node, sequence) WHERE held;
CREATE INDEX by_ending ON sandboxes (node) WHERE state = 'removing';

CREATE TABLE fleet (
    id text NOT NULL,
    resumed_at timestamptz -- when a node was last heard, after a time when none was
);
INSERT INTO fleet VALUES (gen_random_uuid(), NULL);

CREATE TABLE nodes (
    name text COLLATE "C" PRIMARY KEY,
    home text NOT NULL,
    url text,
    certificate text,
    version text,
    seen_at timestamptz,
    beat interval,
    lost_after interval,
    serving boolean NOT NULL DEFAULT false,
    draining boolean NOT NULL DEFAULT false,
    lost boolean NOT NULL DEFAULT false,
    short_of_memory boolean NOT NULL DEFAULT false,
    max_sandboxes bigint NOT NULL DEFAULT 0,
    max_memory_bytes bigint NOT NULL DEFAULT 0,
    sandboxes bigint NOT NULL DEFAULT 0, -- these two add up its seats
    memory_bytes bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

-- Each live sandbox has a seat. One that is only reserved expires.
CREATE TABLE seats (
    id text COLLATE "C" PRIMARY KEY,
    node text COLLATE "C" NOT NULL,
    owner text COLLATE "C",
    memory_bytes bigint NOT NULL,
    expires_at timestamptz
);
CREATE INDEX seats_by_owner ON seats (owner) INCLUDE (memory_bytes) WHERE owner IS NOT NULL;
CREATE INDEX seats_by_expiry ON seats (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE locks (key text COLLATE "C" PRIMARY KEY, node text COLLATE "C" NOT NULL);

-- Transactions commit in any order, so an event gets its cursor later, from number_events().
CREATE TABLE events (
    arrival bigint GENERATED ALWAYS AS IDENTITY,
    sequence bigint,
    sandbox text NOT NULL,
    owner text,
    event text NOT NULL
);
CREATE UNIQUE INDEX by_cursor ON events (sequence) WHERE sequence IS NOT NULL;
CREATE INDEX unnumbered ON events (arrival) WHERE sequence IS NULL;

CREATE FUNCTION number_events() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    newest bigint;
BEGIN
    IF NOT EXISTS (SELECT FROM events WHERE sequence IS NULL) THEN
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtext('cloche events'), 0);
    SELECT coalesce(max(sequence), 0) INTO newest FROM events;
    UPDATE events SET sequence = newest + fresh.place
        FROM (SELECT arrival, row_number() OVER (ORDER BY arrival) AS place
              FROM events WHERE sequence IS NULL) fresh
        WHERE events.sequence IS NULL AND events.arrival = fresh.arrival;
    DELETE FROM events WHERE sequence <= newest - 100000;
END $$;

CREATE FUNCTION count_seat() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'UPDATE' AND (old.node, old.memory_bytes) = (new.node, new.memory_bytes) THEN
        RETURN NULL;
    END IF;
    IF TG_OP != 'INSERT' THEN
        UPDATE nodes SET sandboxes = sandboxes - 1, memory_bytes = memory_bytes - old.memory_bytes
            WHERE name = old.node;
    END IF;
    IF TG_OP != 'DELETE' THEN
        UPDATE nodes SET sandboxes = sandboxes + 1, memory_bytes = memory_bytes + new.memory_bytes
            WHERE name = new.node;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER count_seat AFTER INSERT OR UPDATE OR DELETE ON seats
    FOR EACH ROW EXECUTE FUNCTION count_seat();

CREATE FUNCTION is_live(state text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT state NOT IN ('stopped', 'crashed', 'failed', 'removing', 'removed')
$$;

CREATE FUNCTION follow_state() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    was_live boolean := TG_OP = 'UPDATE' AND is_live(old.state);
BEGIN
    INSERT INTO events (sandbox, owner, event) VALUES (new.id, new.owner, new.event);
    IF was_live AND NOT is_live(new.state) THEN
        DELETE FROM seats WHERE id = new.id;
    ELSIF is_live(new.state) AND NOT was_live AND new.node IS NOT NULL THEN
        INSERT INTO seats VALUES (new.id, new.node, new.owner, new.memory_bytes, NULL)
            ON CONFLICT (id) DO UPDATE SET node = new.node, expires_at = NULL;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER on_birth AFTER INSERT ON sandboxes FOR EACH ROW EXECUTE FUNCTION follow_state();
CREATE TRIGGER on_change AFTER UPDATE OF state ON sandboxes
    FOR EACH ROW WHEN (old.state != new.state) EXECUTE FUNCTION follow_state();

CREATE FUNCTION is_heard(n nodes) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT n.serving AND NOT n.lost AND n.seen_at > now() - 3 * n.beat
$$;

CREATE FUNCTION is_open(n nodes, starting boolean) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN starting THEN NOT n.lost ELSE is_heard(n) AND NOT n.draining END
$$;

CREATE FUNCTION has_room(n nodes, bytes bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (n.max_sandboxes = 0 OR n.sandboxes < n.max_sandboxes)
        AND (bytes = 0 OR (NOT n.short_of_memory
            AND (n.max_memory_bytes = 0 OR n.memory_bytes + bytes <= n.max_memory_bytes)))
$$;

CREATE FUNCTION fullness(n nodes) RETURNS float8 LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(greatest(n.sandboxes::float8 / nullif(n.max_sandboxes, 0),
                             n.memory_bytes::float8 / nullif(n.max_memory_bytes, 0)),
                    n.sandboxes::float8 / 100)
$$;

CREATE FUNCTION describe_node(n nodes) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'name', n.name,
        'state', CASE WHEN n.lost THEN 'lost' WHEN NOT n.serving THEN 'stopped'
                      WHEN NOT is_heard(n) THEN 'silent' WHEN n.draining THEN 'draining'
                      ELSE 'ready' END,
        'draining', n.draining, 'url', n.url, 'certificate', n.certificate, 'version', n.version,
        'seen_at', to_char(n.seen_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'),
        'sandboxes', n.sandboxes, 'memory_bytes', n.memory_bytes,
        'max_sandboxes', n.max_sandboxes, 'max_memory_bytes', n.max_memory_bytes)
$$;

-- {node, home, fresh} gives {fleet, home}: the home is that which has the name.
CREATE FUNCTION node_join(args jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    IF args->'fresh' = 'true' THEN
        INSERT INTO nodes (name, home) VALUES (args->>'node', args->>'home') ON CONFLICT DO NOTHING;
    END IF;
    RETURN (SELECT json_build_object('fleet', fleet.id, 'home', nodes.home)
            FROM fleet LEFT JOIN nodes ON name = args->>'node');
END $$;

CREATE FUNCTION node_get(args jsonb) RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT describe_node(nodes) FROM nodes WHERE name = args->>'node');
END $$;

-- A home that has only ever looked at the fleet is left out.
CREATE FUNCTION node_list(args jsonb) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT coalesce(json_agg(describe_node(nodes)::jsonb || jsonb_build_object('stopped', stopped)
                             ORDER BY name), '[]')
    FROM nodes, LATERAL (SELECT count(*) AS stopped FROM sandboxes WHERE node = nodes.name
                         AND state != 'removed' AND state IN ('stopped', 'crashed', 'failed')) counted
    WHERE url IS NOT NULL OR sandboxes > 0 OR stopped > 0
$$;

-- {node} and any of draining, serving and lost.
CREATE FUNCTION node_set(args jsonb) RETURNS json LANGUAGE sql AS $$
    UPDATE nodes SET draining = coalesce((args->'draining')::boolean, draining),
                     serving = coalesce((args->'serving')::boolean, serving),
                     lost = coalesce((args->'lost')::boolean, lost)
        WHERE name = args->>'node' RETURNING describe_node(nodes)
$$;

-- Nobody will come back to clear up after its records.
CREATE FUNCTION node_remove(args jsonb) RETURNS json LANGUAGE sql AS $$
    UPDATE sandboxes SET held = false WHERE node = args->>'node' AND held AND state = 'removed';
    DELETE FROM seats WHERE node = args->>'node';
    DELETE FROM locks WHERE node = args->>'node';
    DELETE FROM nodes WHERE name = args->>'node' RETURNING describe_node(nodes);
$$;

-- A node says that it serves, and how. The time in which no node was heard, as when this database
-- was away, counts against none. The first by name of those that are heard leads.
CREATE FUNCTION node_beat(args jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    pace interval := (args->>'beat_ms')::bigint * interval '1 ms';
    silence interval := (SELECT now() - max(seen_at) FROM nodes);
    me nodes;
    leads boolean;
BEGIN
    IF silence > 3 * pace THEN
        PERFORM FROM fleet FOR UPDATE;
        SELECT now() - max(seen_at) INTO silence FROM nodes;
    END IF;
    IF silence > 3 * pace THEN
        UPDATE fleet SET resumed_at = now();
        UPDATE nodes SET seen_at = seen_at + silence WHERE NOT lost;
    END IF;
    UPDATE nodes SET seen_at = now(), serving = true, beat = pace,
            lost_after = (args->>'lost_after_ms')::bigint * interval '1 ms',
            url = args->>'url', certificate = args->>'certificate', version = args->>'version',
            short_of_memory = (args->'short_of_memory')::boolean,
            max_sandboxes = (args->>'max_sandboxes')::bigint,
            max_memory_bytes = (args->>'max_memory_bytes')::bigint
        WHERE name = args->>'node' AND home = args->>'home' RETURNING * INTO me;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    leads := NOT me.lost AND NOT EXISTS (SELECT FROM nodes WHERE name < me.name AND is_heard(nodes));
    RETURN json_build_object(
        'lost', me.lost, 'draining', me.draining, 'leads', leads,
        'resumed_ms_ago', (SELECT (1000 * extract(epoch FROM now() - resumed_at))::bigint FROM fleet),
        'ending', EXISTS (SELECT FROM sandboxes WHERE node = me.name AND state = 'removing'),
        'locks', (SELECT json_agg(key) FROM locks WHERE node = me.name));
END $$;

-- The leader's round. Gives the lost nodes whose records do not all say so yet. A server that has
-- said that it stops is waited for ten times as long, which leaves time to upgrade it.
CREATE FUNCTION fleet_watch(args jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    UPDATE nodes SET lost = true
        WHERE NOT lost AND seen_at + lost_after * CASE WHEN serving THEN 1 ELSE 10 END < now();
    RETURN (SELECT json_agg(name) FROM nodes WHERE lost AND sandboxes > 0);
END $$;

CREATE FUNCTION fleet_tidy(args jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    PERFORM number_events();
    DELETE FROM seats WHERE expires_at < now();
    RETURN NULL;
END $$;

-- Chooses a node and reserves a seat on it. Gives {node}; or what stands in the way; or {} if
-- another was quicker, so that the caller asks again and never holds two nodes' locks.
--
--     id, owner, memory_bytes    the seat; without an id, a node is only chosen
--     max_sandboxes, max_memory_bytes    the owner's quota, where 0 is no limit
--     leaving      a seat that does not count against that
--     here         the node that asks, which wins a tie
--     only         the one node that will do
--     starting     it is for that node itself, which so need not take placements
--     preferred    nodes that count as a quarter emptier
CREATE FUNCTION seat_reserve(args jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    bytes bigint := (args->>'memory_bytes')::bigint;
    most bigint := coalesce((args->>'max_sandboxes')::bigint, 0);
    most_bytes bigint := coalesce((args->>'max_memory_bytes')::bigint, 0);
    starting boolean := coalesce((args->'starting')::boolean, false);
    sole text := args->>'only';
    expiry timestamptz := now() + interval '2 minutes';
    seat seats;
    used record;
    chosen text;
BEGIN
    -- A reservation that a crash loses is made again, or refused, before its sandbox starts.
    SET LOCAL synchronous_commit = off;
    IF most > 0 OR most_bytes > 0 THEN
        PERFORM pg_advisory_xact_lock(hashtext('cloche owner'), hashtext(args->>'owner'));
    END IF;
    SELECT * INTO seat FROM seats WHERE id = args->>'id' FOR UPDATE;
    IF FOUND AND (seat.expires_at IS NULL OR NOT starting
                  OR (seat.node = sole AND seat.memory_bytes >= bytes)) THEN
        UPDATE seats SET expires_at = expiry, memory_bytes = least(memory_bytes, bytes)
            WHERE id = seat.id AND expires_at IS NOT NULL;
        RETURN json_build_object('node', seat.node);
    ELSIF FOUND THEN
        DELETE FROM seats WHERE id = seat.id;
        RETURN '{}';
    END IF;
    IF most > 0 OR most_bytes > 0 THEN
        SELECT count(*) + coalesce((args->>'queued')::bigint, 0) AS sandboxes,
            coalesce(sum(memory_bytes), 0) + coalesce((args->>'queued_bytes')::bigint, 0) AS bytes
            INTO used FROM seats
            WHERE owner = args->>'owner' AND id IS DISTINCT FROM args->>'leaving';
        IF (most > 0 AND used.sandboxes >= most)
                OR (most_bytes > 0 AND used.bytes + bytes > most_bytes) THEN
            RETURN json_build_object('over_quota', true, 'sandboxes', used.sandboxes,
                                     'memory_bytes', used.bytes);
        END IF;
    END IF;
    SELECT name INTO chosen FROM nodes
        WHERE (sole IS NULL OR name = sole) AND is_open(nodes, starting)
            AND (max_memory_bytes = 0 OR bytes <= max_memory_bytes OR bytes IS NULL)
            AND (args->>'id' IS NULL
                 OR (has_room(nodes, bytes) AND args->'behind' IS DISTINCT FROM 'true'))
        ORDER BY fullness(nodes) - CASE WHEN args->'preferred' ? name THEN 0.25 ELSE 0 END,
            name = args->>'here' DESC, random()
        LIMIT 1;
    IF NOT FOUND THEN
        RETURN (SELECT json_build_object('full', true,
                    'open', count(*) FILTER (WHERE is_open(nodes, starting)),
                    'largest_bytes', CASE WHEN min(max_memory_bytes) > 0
                                          THEN max(max_memory_bytes) END)
                FROM nodes WHERE name = sole OR (sole IS NULL AND url IS NOT NULL));
    END IF;
    IF args->>'id' IS NOT NULL THEN
        PERFORM FROM nodes WHERE name = chosen AND has_room(nodes, bytes)
            AND is_open(nodes, starting) FOR NO KEY UPDATE;
        IF FOUND THEN
            INSERT INTO seats VALUES (args->>'id', chosen, args->>'owner', bytes, expiry)
                ON CONFLICT DO NOTHING;
        END IF;
        IF NOT FOUND THEN
            RETURN '{}';
        END IF;
    END IF;
    RETURN json_build_object('node', chosen);
END $$;

CREATE FUNCTION seat_release(args jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    DELETE FROM seats WHERE id = args->>'id' AND expires_at IS NOT NULL;
    RETURN NULL;
END $$;

-- {key, node}. Within a node, its own lock on the key keeps all but one away from these two.
CREATE FUNCTION lock_take(args jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    INSERT INTO locks VALUES (args->>'key', args->>'node')
        ON CONFLICT (key) DO UPDATE SET node = excluded.node
        WHERE locks.node = excluded.node OR (SELECT lost FROM nodes WHERE name = locks.node);
    RETURN to_json(FOUND);
END $$;

CREATE FUNCTION lock_release(args jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    DELETE FROM locks WHERE key = args->>'key' AND node = args->>'node';
    RETURN NULL;
END $$;
