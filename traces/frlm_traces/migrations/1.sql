CREATE TABLE runs (
    number   INTEGER PRIMARY KEY AUTOINCREMENT,
    id       TEXT NOT NULL UNIQUE,
    client   TEXT NOT NULL,
    query    TEXT NOT NULL,  -- its start; the spec has it whole
    program  TEXT NOT NULL,
    started  REAL NOT NULL,
    ended    REAL,
    spec     BLOB NOT NULL,  -- a RunSpec, as msgpack
    result   BLOB            -- a RunResult, as msgpack; NULL until the run ends
);

-- The key is the run's number times 2^32 plus the span's id, so a run's spans lie together.
CREATE TABLE spans (
    key        INTEGER PRIMARY KEY,
    parent     INTEGER,
    cause      INTEGER,
    name       TEXT NOT NULL,
    start_ns   INTEGER NOT NULL,
    end_ns     INTEGER,        -- NULL while the span is open
    error      TEXT,
    attributes BLOB NOT NULL,  -- msgpack: {name: value}
    events     BLOB NOT NULL,  -- msgpack: [[name, time_ns, attributes]]
    payloads   BLOB NOT NULL   -- msgpack: {name: the bytes, or a blob's hash as a string}
);

CREATE INDEX receipts ON spans (key) WHERE name = 'Receipt.Emit';
CREATE INDEX emitted ON spans (key) WHERE name = 'Env.Emit';

-- Of each span as it was written, under the span's key.
CREATE TABLE digests (
    key    INTEGER PRIMARY KEY,
    digest BLOB NOT NULL
);

CREATE TABLE seals (
    run       INTEGER PRIMARY KEY,  -- its number
    data      BLOB NOT NULL,        -- a Seal, as msgpack
    signature BLOB NOT NULL
);

-- Only an imported run has these: one for each store in which some of its spans were written.
CREATE TABLE origins (
    run       INTEGER NOT NULL,  -- its number here
    last_span INTEGER NOT NULL,
    number    INTEGER NOT NULL,  -- its number there
    conductor TEXT NOT NULL,
    PRIMARY KEY (run, last_span)
) WITHOUT ROWID;

CREATE TABLE blobs (
    hash TEXT PRIMARY KEY,  -- SHA-256, in hex
    data BLOB               -- NULL: the blob is a file in the blob folder
);

-- A client may name in a context only the blobs that it has uploaded itself.
CREATE TABLE uploads (
    client TEXT NOT NULL,
    hash   TEXT NOT NULL,
    size   INTEGER NOT NULL,
    PRIMARY KEY (client, hash)
) WITHOUT ROWID;

CREATE TABLE cache (
    key      BLOB NOT NULL,  -- of the client, the request and its objective checks
    model    TEXT NOT NULL,  -- the weights or server that gave it, and how well it was checked
    operators TEXT NOT NULL,    -- all that vouch for it, with spaces between
    venues   TEXT NOT NULL,     -- theirs, likewise
    trusted  INTEGER NOT NULL,  -- all of them are
    agreed   INTEGER NOT NULL,  -- how many they are
    attested INTEGER NOT NULL,
    checked  INTEGER NOT NULL,  -- it needs no operator's word
    span     INTEGER NOT NULL,  -- the key of the span that holds the answer
    PRIMARY KEY (key, model)
) WITHOUT ROWID;

CREATE TABLE invites (
    id      TEXT PRIMARY KEY,  -- from a hash of the secret, which is not kept
    role    TEXT NOT NULL,
    venue   TEXT NOT NULL,
    trusted INTEGER NOT NULL,
    uses    INTEGER NOT NULL,
    expires REAL NOT NULL,
    revoked INTEGER NOT NULL DEFAULT 0,
    quota   INTEGER,  -- nanos a day, for a client
    team    TEXT
);

-- Bearer tokens for the HTTP front.
CREATE TABLE tokens (
    id      TEXT PRIMARY KEY,      -- that of the client's invite which it stands for
    hash    TEXT NOT NULL UNIQUE,  -- SHA-256 of the token, which is not kept
    created REAL NOT NULL
);

CREATE TABLE teams (
    name  TEXT PRIMARY KEY,
    quota INTEGER NOT NULL
);

CREATE TABLE spending (
    day    INTEGER NOT NULL,  -- since 1970, in UTC
    client TEXT NOT NULL,
    nanos  INTEGER NOT NULL
);
CREATE INDEX spending_by_day ON spending (day);

CREATE TABLE standings (
    operator TEXT PRIMARY KEY,
    record   BLOB NOT NULL  -- a Reputation, as JSON
);

CREATE TABLE members (
    invite TEXT NOT NULL REFERENCES invites,
    key    TEXT NOT NULL,
    name   TEXT NOT NULL,
    PRIMARY KEY (invite, key)
);
