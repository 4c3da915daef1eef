-- Each unfinished task of a team. A task's board may call it finished only once its row is gone.
CREATE TABLE team_tasks (
    channel TEXT NOT NULL,
    task TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (channel, task)
) WITHOUT ROWID;

-- The landing queue of each branch that a team's work lands on.
CREATE TABLE landing_queues (
    channel TEXT NOT NULL,
    branch TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (channel, branch)
);
