-- The channels whose threads the running server follows.
CREATE TABLE kept (channel TEXT PRIMARY KEY) WITHOUT ROWID;

-- A counter that goes up each time a file is indexed. It orders the changes, and is not a time.
CREATE TABLE clock (now INTEGER);
INSERT INTO clock VALUES (0);

-- `signature` is 0 if the file must be looked at again. `changed` is the clock at its last change.
-- `last` is a hash of its last block's id and offset, or 0 if it has none.
-- `news` counts what is news to the operator, and `spoke` is the offset of the operator's last
-- message.
CREATE TABLE files (
    id INTEGER PRIMARY KEY, channel TEXT, name TEXT, signature INTEGER,
    changed INTEGER, last INTEGER, news INTEGER, spoke INTEGER, UNIQUE (channel, name)
);
CREATE INDEX files_by_change ON files (channel, changed, name, last, news);
CREATE INDEX files_in_doubt ON files (channel) WHERE signature = 0;

-- A run of whole blocks, which keeps its row when an edit elsewhere moves it. `latest` is a second
-- that none of them is after, in any zone. `last` and `spoke` count from `start`.
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, file INTEGER, start INTEGER, end INTEGER, hash INTEGER,
    last INTEGER, news INTEGER, spoke INTEGER, latest INTEGER, has_text INTEGER DEFAULT 0
);
CREATE INDEX chunks_of_file ON chunks (file, start, news);
CREATE INDEX chunks_by_time ON chunks (latest);
CREATE INDEX chunks_without_text ON chunks (id) WHERE NOT has_text;

-- The trigrams of each chunk's bodies. The text itself is not kept.
CREATE VIRTUAL TABLE text USING fts5(
    bodies, content = '', contentless_delete = 1, detail = none, tokenize = 'trigram case_sensitive 1'
);

-- A hash of each reply's id.
CREATE TABLE replies (chunk INTEGER, id INTEGER, PRIMARY KEY (id, chunk)) WITHOUT ROWID;
CREATE INDEX replies_of_chunk ON replies (chunk);

-- Messages in which `handle` calls the operator, or with `is_answer`, the operator mentions
-- `handle`. `time` is in seconds: of the instant if `is_exact`, or else of the local time read as
-- UTC. `is_met` is set once a reaction or a reply has dealt with a call.
CREATE TABLE calls (
    chunk INTEGER, offset INTEGER, channel TEXT, file TEXT, message TEXT, handle TEXT,
    is_answer INTEGER, is_exact INTEGER, time INTEGER, is_met INTEGER DEFAULT 0
);
CREATE INDEX calls_of_chunk ON calls (chunk);
CREATE INDEX calls_by_id ON calls (channel, message) WHERE NOT is_answer;
CREATE INDEX calls_open ON calls (channel, is_answer, handle, is_exact, time) WHERE NOT is_met;

-- The watermark of a cursor's archive: it has finished every thread whose `files.changed` is at
-- most this `changed`. `pass` is 0 for reads and 1 for waits.
CREATE TABLE archives (nonce INTEGER, pass INTEGER, changed INTEGER, PRIMARY KEY (nonce, pass));

-- The items of reactions.json. `settles` is set if the reaction deals with a call.
CREATE TABLE reactions (
    number INTEGER PRIMARY KEY, channel TEXT, file TEXT, message TEXT, settles INTEGER, item TEXT
);
CREATE INDEX reactions_by_id ON reactions (channel, message);

-- One row that says how much of reactions.json is indexed: its first `count` items, which end at
-- the offset `length`. `hash` is of the bytes up to there.
CREATE TABLE reaction_file (signature INTEGER, length INTEGER, hash INTEGER, count INTEGER);
INSERT INTO reaction_file VALUES (0, 0, 0, 0);
