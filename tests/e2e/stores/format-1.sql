-- cloche.db as the last release with format 1 wrote it, dumped by sqlite3 while 'lost' ran.
-- Homes like it exist, so it must never be brought up to date.
PRAGMA page_size=1024;
PRAGMA journal_mode=WAL;
PRAGMA user_version=1;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE sandboxes(sequence INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, name TEXT, state TEXT NOT NULL, provider TEXT, owner TEXT, version INTEGER NOT NULL, held INTEGER NOT NULL, fields TEXT NOT NULL);
INSERT INTO sandboxes VALUES(1,'b2c1808d6d380497','kept','stopped','native',NULL,3,0,'{"name":"kept","reason":"stopped","message":"it was asked to stop","provider":"native","owner":null,"labels":{"team":"a"},"metadata":{"n":1},"spec":{"env":{"K":"v"},"network":{"mode":"none"},"image":"host","provider":"native"},"created_at":"2026-12-25T19:15:27.859Z","updated_at":"2026-12-25T19:15:27.937Z","started_at":"2026-12-25T19:15:27.919Z","expires_at":null,"stopped_at":"2026-12-25T19:15:27.936Z","stopped_by":"uid:0","exit_code":0,"signal":null,"main":null,"ports":[],"detached":true,"image_id":null,"rollbacks":0,"forked_from":null,"workspace":null}');
INSERT INTO sandboxes VALUES(2,'42e3e6d464016a76','owned','stopped','native','alice',3,0,'{"name":"owned","reason":"stopped","message":"it was asked to stop","provider":"native","owner":"alice","labels":{"team":"b"},"metadata":{},"spec":{"network":{"mode":"none"},"image":"host","provider":"native"},"created_at":"2026-12-25T19:15:27.947Z","updated_at":"2026-12-25T19:15:27.982Z","started_at":"2026-12-25T19:15:27.973Z","expires_at":null,"stopped_at":"2026-12-25T19:15:27.982Z","stopped_by":"uid:0","exit_code":0,"signal":null,"main":null,"ports":[],"detached":true,"image_id":null,"rollbacks":0,"forked_from":null,"workspace":null}');
INSERT INTO sandboxes VALUES(3,'3a85a9bca3f1abf4','gone','removed','native',NULL,4,0,'{"name":"gone","reason":"removed","message":"it was removed","provider":"native","owner":null,"labels":{"team":"a"},"metadata":{},"spec":{"network":{"mode":"none"},"image":"host","provider":"native"},"created_at":"2026-12-25T19:15:27.989Z","updated_at":"2026-12-25T19:15:28.057Z","started_at":"2026-12-25T19:15:28.022Z","expires_at":null,"stopped_at":"2026-12-25T19:15:28.050Z","stopped_by":"uid:0","exit_code":137,"signal":9,"main":null,"ports":[],"detached":true,"image_id":null,"rollbacks":0,"forked_from":null,"workspace":null}');
INSERT INTO sandboxes VALUES(4,'1206e3c01a4135f9','lost','running','native',NULL,2,1,'{"name":"lost","reason":null,"message":null,"provider":"native","owner":null,"labels":{},"metadata":{},"spec":{"network":{"mode":"none"},"image":"host","provider":"native"},"created_at":"2026-12-25T19:15:28.062Z","updated_at":"2026-12-25T19:15:28.095Z","started_at":"2026-12-25T19:15:28.090Z","expires_at":null,"stopped_at":null,"stopped_by":null,"exit_code":null,"signal":null,"main":null,"ports":[],"detached":true,"image_id":null,"rollbacks":0,"forked_from":null,"workspace":null}');
CREATE TABLE labels(sequence INTEGER, key TEXT, value TEXT, state TEXT, PRIMARY KEY(sequence, key)) WITHOUT ROWID;
INSERT INTO labels VALUES(3,'team','a','removed');
INSERT INTO labels VALUES(1,'team','a','stopped');
INSERT INTO labels VALUES(2,'team','b','stopped');
CREATE UNIQUE INDEX by_name ON sandboxes(name) WHERE name NOT NULL AND state != 'removed';
CREATE INDEX by_old_name ON sandboxes(name) WHERE name NOT NULL AND state = 'removed';
CREATE INDEX by_held ON sandboxes(sequence) WHERE held;
CREATE INDEX by_state ON sandboxes(state);
CREATE INDEX by_owner ON sandboxes(owner, state) WHERE owner NOT NULL;
CREATE INDEX by_provider ON sandboxes(provider, state) WHERE provider != 'native';
CREATE INDEX by_label ON labels(key, value, state, sequence);
COMMIT;
