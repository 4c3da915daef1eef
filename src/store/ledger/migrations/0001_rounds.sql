-- Times are microseconds since 1970. Costs are millionths of a US dollar.

CREATE TABLE rounds (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- How often a person has continued it.
    allowance INTEGER NOT NULL DEFAULT 0,
    -- Its wake-ups under the present allowance.
    wake_ups INTEGER NOT NULL DEFAULT 0,
    -- It began on another host, which posts its notes.
    is_away INTEGER NOT NULL
);

-- The messages that belong to a round, in the order in which they were entered.
CREATE TABLE posts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    message TEXT NOT NULL,
    file TEXT NOT NULL,
    round INTEGER NOT NULL,
    -- The hop of the wake-ups that it makes.
    hop INTEGER NOT NULL,
    -- Set on a note that tells other hosts to continue or drop what they hold.
    verdict TEXT,
    UNIQUE (channel, message, file)
);
CREATE INDEX posts_of_round ON posts (round, channel);

-- One member, woken by one message.
CREATE TABLE wakes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    post INTEGER NOT NULL,
    round INTEGER NOT NULL,
    allowance INTEGER NOT NULL,
    hop INTEGER NOT NULL,
    channel TEXT NOT NULL,
    member TEXT NOT NULL COLLATE NOCASE,
    -- NULL for a script that waits.
    session TEXT,
    asker TEXT NOT NULL,
    -- For a job, the id that its answer will have.
    answer TEXT,
    at INTEGER NOT NULL,
    state TEXT NOT NULL,
    is_away INTEGER NOT NULL DEFAULT 0,
    -- A supervisor is to hear if the member stays silent.
    is_watched INTEGER NOT NULL DEFAULT 0,
    -- A supervisor is woken only to look on, so no relay limit counts it.
    is_supervision INTEGER NOT NULL DEFAULT 0,
    held_by TEXT,
    is_noted INTEGER NOT NULL DEFAULT 0,
    released_at INTEGER,
    was_asked INTEGER NOT NULL DEFAULT 0,
    failure TEXT,
    own_answer TEXT,
    -- What its job came to, for as long as that cannot be posted.
    unposted TEXT
);
CREATE INDEX wakes_of_post ON wakes (post);
CREATE INDEX wakes_of_round ON wakes (round, state);
CREATE INDEX wakes_by_answer ON wakes (answer) WHERE answer IS NOT NULL;
CREATE INDEX wakes_held ON wakes (channel, round) WHERE state = 'held';
CREATE INDEX wakes_to_note ON wakes (round) WHERE state = 'held' AND NOT is_noted;
CREATE INDEX wakes_released ON wakes (id) WHERE state = 'released';
CREATE INDEX wakes_open ON wakes (is_away) WHERE state = 'queued';
CREATE INDEX wakes_of_scripts ON wakes (channel, member) WHERE session IS NULL;
CREATE INDEX wakes_continued ON wakes (channel, member, released_at) WHERE released_at IS NOT NULL;

-- What last woke each session or script. Its posts continue that round.
CREATE TABLE causes (
    author TEXT PRIMARY KEY,
    channel TEXT NOT NULL,
    round INTEGER NOT NULL,
    allowance INTEGER NOT NULL,
    hop INTEGER NOT NULL,
    at INTEGER NOT NULL
) WITHOUT ROWID;

-- Members that have been woken, and have said nothing since.
CREATE TABLE silences (
    channel TEXT NOT NULL,
    member TEXT NOT NULL COLLATE NOCASE,
    wake INTEGER NOT NULL,
    round INTEGER NOT NULL,
    since INTEGER NOT NULL,
    -- The supervisors that have been told, as a JSON array.
    told TEXT NOT NULL DEFAULT '[]',
    is_done INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (channel, member)
) WITHOUT ROWID;

-- The queue records of jobs, as JSON.
CREATE TABLE jobs (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (session, seq)
) WITHOUT ROWID;

-- Notes that are decided on, and not yet known to be posted.
CREATE TABLE notes (
    id INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    file TEXT NOT NULL,
    message TEXT NOT NULL,
    after TEXT,
    text TEXT NOT NULL
);

-- Inbox items that stay until a person deals with them.
CREATE TABLE alerts (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    channel TEXT,
    session TEXT,
    wake INTEGER,
    text TEXT NOT NULL,
    is_notified INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX alerts_new ON alerts (id) WHERE NOT is_notified;
CREATE INDEX alerts_of_channel ON alerts (channel, session);

-- The causes that the operator has been notified of, for as long as they last.
CREATE TABLE notified (cause TEXT PRIMARY KEY) WITHOUT ROWID;

-- Things that are done only once.
CREATE TABLE done (what TEXT PRIMARY KEY) WITHOUT ROWID;

-- One row for each turn of a headless agent, and for each model call of a terminal.
CREATE TABLE spending (
    at INTEGER NOT NULL,
    session TEXT,
    channel TEXT,
    call TEXT,
    tokens INTEGER,
    cost INTEGER,
    -- The tokens that count against a budget. NULL for a terminal.
    charge INTEGER
);
CREATE INDEX spending_by_time ON spending (at, session, channel, tokens, cost, charge);
CREATE UNIQUE INDEX spending_by_call ON spending (session, call) WHERE call IS NOT NULL;

-- The headless agents whose last complete turn had no cost in dollars, and when that was.
CREATE TABLE unpriced (session TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;

-- How far each of a terminal program's own records has been read.
CREATE TABLE meters (
    session TEXT NOT NULL,
    path TEXT NOT NULL,
    offset INTEGER NOT NULL,
    PRIMARY KEY (session, path)
) WITHOUT ROWID;

-- A write to this makes a commit sync the log.
CREATE TABLE syncs (count INTEGER NOT NULL);
INSERT INTO syncs VALUES (0);
