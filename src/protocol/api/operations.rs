//! The table of operations. It gives the access rules, the HTTP routes, the MCP tool lists, and
//! the commands that an agent in a terminal may run unasked.

/// Who may call an operation, from the most callers to the fewest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The operator, a session, or a member's token, in that token's channels.
    Member,
    /// The operator or a session, but no member's token.
    Session,
    /// Only the operator. The text says what a session cannot do.
    Operator(&'static str),
}

/// Where an operation can be called from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Also over HTTP, as `GET /api/NAME` with one JSON reply.
    Get,
    /// Also over HTTP, as `POST /api/NAME` with one JSON reply.
    Post,
    /// Also over HTTP, with one line of the reply for each message.
    Stream,
    /// Also over HTTP, through its own handler, since it carries more than JSON.
    Custom,
    /// Only on the machine that has the home. It is refused if `DESK_API` and `DESK_TOKEN` name
    /// another server.
    Host,
    /// Always on this machine's home, whatever `DESK_API` names.
    Local,
}

/// How an operation is offered to agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offered {
    /// A tool of `desk mcp`.
    ChannelTool,
    /// A tool of `ta mcp`.
    TaTool,
    /// A verb of `desk`, in two words, that runs unasked, since it reads no file whatever its
    /// arguments.
    Unasked,
    /// A verb that runs unasked unless its arguments name a file.
    UnaskedWithoutFiles,
}

#[derive(Clone, Copy, Debug)]
pub struct OperationRow {
    /// The name of the operation's type in [`crate::ops`].
    pub operation: &'static str,
    pub name: &'static str,
    pub access: Access,
    pub reach: Reach,
    /// Each way in which agents are offered the operation, with the name of that tool or verb.
    pub offered: &'static [(Offered, &'static str)],
}

impl OperationRow {
    pub fn route(&self) -> String {
        format!("/api/{}", self.name)
    }
}

/// Calls the macro `$expand` with every row. This module makes [`OPERATIONS`] of the rows, and
/// `ops` binds each row to its type. So there is one table, and `protocol` need not import `ops`.
///
/// A row reads `Type: "name", Access, Reach, [Offered("tool or verb"), …];`.
macro_rules! with_operations {
    ($expand:ident) => {
        $expand! {
            // Messages
            Post: "channels/post", Member, Post, [ChannelTool("post"), TaTool("post_to_channel"), UnaskedWithoutFiles("channels post")];
            PostFiles: "channels/post-files", Member, Post, [];
            Prepare: "channels/prepare", Member, Post, [];
            Stage: "channels/stage", Member, Custom, [];
            Upload: "channels/upload", Member, Custom, [];
            Download: "channels/download", Member, Custom, [];
            Edit: "channels/message-edit", Member, Post, [];
            Delete: "channels/message-delete", Member, Post, [];
            FindMessage: "channels/message", Member, Post, [];
            Reading: "channels/read", Member, Stream, [ChannelTool("read"), Unasked("channels read")];
            Search: "channels/search", Member, Stream, [ChannelTool("search"), Unasked("channels search")];
            Wait: "channels/wait", Member, Stream, [ChannelTool("wait"), Unasked("channels wait")];
            Question: "channels/ask", Member, Stream, [UnaskedWithoutFiles("channels ask")];
            MarkUnread: "channels/unread", Member, Post, [];
            Export: "channels/export", Member, Stream, [];
            MessageStatus: "channels/status", Member, Post, [Unasked("channels status")];
            React: "channels/react", Member, Post, [ChannelTool("react"), Unasked("channels react")];
            ReactionsVersion: "channels/reactions-version", Session, Host, [];
            Share: "channels/share", Member, Post, [];
            SetStar: "channels/star", Session, Host, [];
            ListStars: "channels/stars", Session, Host, [];
            ListViews: "channels/views", Session, Host, [];
            SaveView: "channels/save-view", Session, Host, [];
            RemoveView: "channels/remove-view", Session, Host, [];
            ExpectsAnswers: "channels/expects-answers", Member, Post, [];
            RoundProgress: "channels/round", Member, Post, [];
            CatchUp: "channels/catch-up", Member, Stream, [];
            Tell: "channels/tell", Operator("a session cannot be told as the operator"), Host, [];
            ReleaseHolds: "channels/continue", Operator("held hand-offs cannot be continued or dropped"), Host, [];
            RetryJobs: "channels/retry", Operator("a failed job cannot be retried"), Host, [];
            MayReturn: "channels/may-return", Session, Host, [];
            ReadExcerpt: "channels/excerpt", Session, Host, [];
            FindReader: "channels/reader", Session, Host, [];
            MarkRead: "channels/mark-read", Session, Host, [];
            LoadDraft: "drafts/load", Session, Local, [];
            SaveDraft: "drafts/save", Session, Local, [];

            // Tasks
            AddTaskWithFiles: "tasks/add-files", Member, Post, [];
            ChangeTask: "tasks/change", Member, Post, [
                ChannelTool("task_add"), ChannelTool("task_take"), ChannelTool("task_done"), ChannelTool("task_block"),
                ChannelTool("task_review"), ChannelTool("task_set"), TaTool("add_task"),
                UnaskedWithoutFiles("tasks add"), UnaskedWithoutFiles("tasks done"), UnaskedWithoutFiles("tasks block"),
                Unasked("tasks take"), Unasked("tasks review"), Unasked("tasks set")
            ];
            ListTasks: "tasks/list", Member, Post, [ChannelTool("task_list"), TaTool("list_tasks"), Unasked("tasks list")];
            ShowTask: "tasks/show", Member, Post, [ChannelTool("task_show"), Unasked("tasks show")];
            SurveyBoard: "tasks/overview", Session, Host, [];
            AwaitTasks: "tasks/wait", Member, Post, [ChannelTool("task_wait"), TaTool("wait_for_tasks"), Unasked("tasks wait")];

            // Teams with a repository
            InitTeam: "teams/init", Session, Local, [];
            FindTeam: "teams/find", Session, Local, [];
            PlanTeam: "teams/plan", Operator("a team cannot be brought up"), Host, [];
            StartTeam: "teams/up", Operator("a team cannot be brought up"), Host, [];
            AwaitBaseline: "teams/await-trial", Session, Host, [];
            RunInSandbox: "teams/sandbox", Session, Host, [];
            StopTeam: "teams/down", Operator("a team cannot be brought down"), Host, [];
            PlanPurge: "teams/plan-purge", Operator("a team cannot be purged"), Host, [];
            PurgeTeam: "teams/purge", Operator("a team cannot be purged"), Host, [];

            // Channels and members
            ListChannels: "channels/list", Member, Get, [ChannelTool("list"), Unasked("channels list")];
            ChannelNames: "channels/names", Session, Local, [];
            ShowChannel: "channels/show", Member, Post, [];
            SummariseChannel: "channels/summary", Session, Host, [];
            SurveyChannel: "channels/overview", Session, Host, [];
            CreateChannel: "channels/create", Session, Host, [];
            SetChannel: "channels/set", Session, Host, [];
            DestroyChannel: "channels/destroy", Operator("channels cannot be destroyed"), Host, [];
            CheckChannels: "channels/check", Session, Host, [];
            AddMembers: "members/add", Session, Host, [];
            Join: "members/join", Session, Host, [];
            SetMembers: "members/set", Session, Host, [];
            SetLead: "members/lead", Session, Host, [];
            RemoveMembers: "members/remove", Session, Host, [];
            CreateChannelWithLead: "teams/create", Session, Host, [TaTool("create_channel")];
            AddAgents: "teams/add", Session, Host, [TaTool("add_to_channel")];
            ListChannelsWithLeads: "teams/list", Member, Get, [TaTool("list_channels")];

            // Sessions
            ListSessions: "sessions/list", Session, Local, [];
            AddSession: "sessions/add", Session, Local, [];
            RemoveSession: "sessions/remove", Session, Local, [];
            RunTerminal: "sessions/run", Session, Local, [];
            StopSessions: "sessions/stop", Session, Host, [];
            ResumeSessions: "sessions/resume", Operator("a pause cannot be ended"), Host, [];
            PeekTerminal: "sessions/peek", Operator("another session's screen cannot be read"), Local, [];
            BecomeTerminal: "sessions/become", Session, Local, [];
            ReportHook: "sessions/report", Session, Local, [];
            AwaitPrompt: "sessions/await-prompt", Session, Local, [];

            // Agents
            CreateAgent: "agents/create", Session, Local, [];
            Recruit: "agents/recruit", Session, Host, [TaTool("create_agent")];
            OpenAssistant: "agents/assistant", Session, Local, [];
            FindAgent: "agents/find", Session, Local, [];
            ListAgents: "agents/list", Session, Local, [];
            ShowAgent: "agents/show", Session, Local, [];
            SetAgent: "agents/set", Session, Local, [];
            RenameAgent: "agents/rename", Session, Host, [];
            RestartAgent: "agents/restart", Session, Local, [];
            StopAgent: "agents/stop", Session, Local, [];
            ForkAgent: "agents/fork", Session, Local, [];
            SoleChannels: "agents/sole-channels", Session, Host, [];
            DeleteAgent: "agents/delete", Session, Host, [];
            OpenHistory: "agents/history", Session, Local, [];
            BeginTurn: "agents/ask", Session, Custom, [];
            RenewRound: "agents/renew-round", Session, Local, [];
            ListProviders: "providers/list", Session, Local, [];
            ListModels: "providers/models", Session, Local, [];
            ListPermits: "permits/list", Session, Local, [];
            AnswerPermit: "permits/answer", Operator("permission requests cannot be answered"), Local, [];

            // The home and its server
            EngineStatus: "channels/engine", Session, Get, [];
            EngineAction: "channels/engine/action", Session, Post, [];
            ListQueues: "engine/queues", Session, Local, [];
            ListEvents: "engine/events", Session, Local, [];
            RecentProblems: "engine/problems", Session, Local, [];
            ListInbox: "inbox", Session, Host, [];
            DismissItems: "inbox/dismiss", Operator("inbox items cannot be dismissed"), Host, [];
            ShowPresence: "server/presence", Session, Get, [];
            ListStatus: "status", Session, Host, [];
            SurveyMembers: "status/overview", Session, Host, [];
            ListUsage: "usage", Session, Host, [];
            ShowRecap: "recap", Session, Host, [];
            RecordVisit: "recap/visit", Operator("the operator's visit cannot be noted"), Local, [];
            Doctor: "doctor", Session, Local, [];
            ShowToken: "tokens/show", Operator("the home's token cannot be shown"), Local, [];
            CreateToken: "tokens/create", Operator("tokens cannot be created"), Host, [];
            ListTokens: "tokens/list", Session, Host, [];
            RevokeTokens: "tokens/revoke", Operator("tokens cannot be revoked"), Host, [];
            ChangeFleet: "server/change-fleet", Operator("a fleet cannot be joined or left"), Local, [];
            FleetTroubles: "server/fleet", Session, Get, [];
            ForwardedEnv: "server/lend", Session, Post, [];
            HandOverEnvs: "server/hand-over", Operator("other projects' variables cannot be read"), Post, [];
            StopServer: "server/stop", Session, Post, [];
        }
    };
}
pub(crate) use with_operations;

macro_rules! row {
    ($type:ident: $name:literal, $access:ident $(($why:literal))?, $reach:ident, [$($offer:ident($word:literal)),*]) => {
        $crate::protocol::api::operations::OperationRow {
            operation: stringify!($type),
            name: $name,
            access: $crate::protocol::api::operations::Access::$access $(($why))?,
            reach: $crate::protocol::api::operations::Reach::$reach,
            offered: &[$(($crate::protocol::api::operations::Offered::$offer, $word)),*],
        }
    };
}
pub(crate) use row;

macro_rules! list_rows {
    ($($type:ident: $name:literal, $access:ident $(($why:literal))?, $reach:ident, $offered:tt;)*) => {
        pub const OPERATIONS: &[OperationRow] = &[$(row!($type: $name, $access $(($why))?, $reach, $offered)),*];
    };
}
with_operations!(list_rows);

/// The tools or verbs that are offered in one way, such as [`Offered::ChannelTool`].
pub fn offered(way: Offered) -> Vec<&'static str> {
    OPERATIONS
        .iter()
        .flat_map(|row| row.offered)
        .filter(|(offered, _)| *offered == way)
        .map(|(_, name)| *name)
        .collect()
}
