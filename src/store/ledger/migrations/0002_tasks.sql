-- Some ledgers of version 1 have these tables already, and keep their rows.

-- One wake-up that a task has made. What its session spends meanwhile is the task's cost.
CREATE TABLE IF NOT EXISTS task_turns (
    wake INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    task TEXT NOT NULL,
    -- What the session is asked to do: work, review or question.
    duty TEXT NOT NULL,
    session TEXT NOT NULL,
    -- When the session was handed its prompt, and when it was next handed any other.
    began INTEGER,
    ended INTEGER,
    -- How a headless agent's turn has ended.
    outcome TEXT
);
CREATE INDEX IF NOT EXISTS task_turns_of_task ON task_turns (channel, task);
CREATE INDEX IF NOT EXISTS task_turns_open ON task_turns (session) WHERE began NOT NULL AND ended IS NULL;

-- The providers and agents that are handed no task until some time.
CREATE TABLE IF NOT EXISTS outages (
    scope TEXT PRIMARY KEY,
    reason TEXT NOT NULL,
    command TEXT NOT NULL,
    until INTEGER NOT NULL,
    -- How many tries in a row have failed.
    failures INTEGER NOT NULL
) WITHOUT ROWID;
