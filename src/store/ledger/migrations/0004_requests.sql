-- The turns that a request has had since it last made progress. A request is known by its first task.
CREATE TABLE requests (
    channel TEXT NOT NULL,
    task TEXT NOT NULL,
    -- The board's count of that request's progress, when these turns began.
    progress INTEGER NOT NULL,
    turns INTEGER NOT NULL,
    -- The round of its held wake-ups, if it has any.
    held_round INTEGER,
    PRIMARY KEY (channel, task)
) WITHOUT ROWID;
CREATE INDEX requests_held ON requests (channel) WHERE held_round NOT NULL;

-- The request for which each session's last turn was counted.
CREATE TABLE counted_turns (
    session TEXT PRIMARY KEY,
    channel TEXT NOT NULL,
    task TEXT NOT NULL
) WITHOUT ROWID;
