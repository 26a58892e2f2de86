-- From format 1: each token and each client's invite becomes a user, under the invite's id. Its
-- runs, uploads, cache and spending are already under that id.

CREATE TABLE users (
    id      TEXT PRIMARY KEY,  -- the `client` of runs, uploads, spending and cache keys
    name    TEXT NOT NULL,
    team    TEXT,
    quota   INTEGER,           -- nanos a day
    removed INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX users_by_name ON users (name COLLATE NOCASE) WHERE NOT removed;
INSERT INTO users SELECT id, id, team, quota, 0 FROM invites WHERE role = 'client';

CREATE TABLE new_teams (
    name         TEXT PRIMARY KEY,
    quota        INTEGER,
    shares_cache INTEGER NOT NULL DEFAULT 0
);
INSERT INTO new_teams SELECT name, quota, 0 FROM teams;
INSERT OR IGNORE INTO new_teams SELECT team, NULL, 0 FROM users WHERE team IS NOT NULL;
DROP TABLE teams;
ALTER TABLE new_teams RENAME TO teams;

CREATE TABLE new_invites (
    id      TEXT PRIMARY KEY,
    role    TEXT NOT NULL,
    venue   TEXT NOT NULL,
    trusted INTEGER NOT NULL,
    uses    INTEGER NOT NULL,
    expires REAL NOT NULL,
    revoked REAL NOT NULL DEFAULT 0,  -- when; 1 if that is not known
    created REAL NOT NULL,            -- 0 if that is not known
    user    TEXT                      -- a client's always has one
);
INSERT INTO new_invites
SELECT id, role, venue, trusted, uses, expires, revoked, 0, CASE role WHEN 'client' THEN id END
FROM invites;
DROP TABLE invites;
ALTER TABLE new_invites RENAME TO invites;

CREATE INDEX members_by_key ON members (key);

-- The team that pays for it: its user's, when it started.
ALTER TABLE runs ADD COLUMN team TEXT;
UPDATE runs SET team = (SELECT team FROM users WHERE users.id = client);

-- What is left of the receipts of runs that are gone.
CREATE TABLE IF NOT EXISTS pruned_receipts (
    day, run, operator, worker, checked, payable, receipts, input_tokens, output_tokens, cost_nanos
);
ALTER TABLE pruned_receipts ADD COLUMN model TEXT NOT NULL DEFAULT '';
ALTER TABLE pruned_receipts ADD COLUMN client TEXT NOT NULL DEFAULT '';
ALTER TABLE pruned_receipts ADD COLUMN team TEXT NOT NULL DEFAULT '';

CREATE TABLE drained (
    node TEXT PRIMARY KEY  -- its id, which is the start of its key
);

CREATE TABLE programs (
    name      TEXT PRIMARY KEY,
    program   BLOB NOT NULL,  -- a Program, as msgpack
    version   INTEGER NOT NULL,
    published REAL NOT NULL
);

-- The console's sign-ins. A code is used once, for a session.
CREATE TABLE sign_ins (
    hash    TEXT PRIMARY KEY,  -- SHA-256 of the secret, which is not kept
    token   TEXT,              -- the id of the one that it stands for; NULL for the owner
    host    TEXT,              -- the name by which a session reached the conductor; NULL for a code
    expires REAL NOT NULL
);

-- Cells of a run's table that its user has put right.
CREATE TABLE corrections (
    run   INTEGER NOT NULL,  -- its number
    row   INTEGER NOT NULL,
    name  TEXT NOT NULL,     -- the column's
    value TEXT NOT NULL,
    PRIMARY KEY (run, row, name)
) WITHOUT ROWID;
CREATE TRIGGER corrections_go_too AFTER DELETE ON runs
BEGIN DELETE FROM corrections WHERE run = old.number; END;

CREATE INDEX runs_by_end ON runs (ended);
