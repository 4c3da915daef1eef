//! The table of operations. It gives the access rules, the HTTP routes, the MCP tool lists, and
//! the commands that an agent in a terminal may run unasked.

/// Who may call an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Anyone who has the home, and also a member's token, in that token's channels.
    Member,
    /// The operator or a session, but no member's token.
    Anyone,
    /// Only the operator. The text says what a session cannot do.
    Operator(&'static str),
}

/// Where an operation can be called from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Also over HTTP, at `/api/NAME`, with this method and one JSON reply.
    Get,
    Post,
    /// Also over HTTP, with one line of the reply for each message.
    Stream,
    /// Also over HTTP, through a handler of its own, since it carries more than JSON.
    Custom,
    /// Only where the home is. It is refused if `DESK_API` and `DESK_TOKEN` name another server.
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
    TeamTool,
    /// A verb of `desk channels` that runs unasked, since it reads no file whatever its arguments.
    Unasked,
    /// A verb that runs unasked unless its arguments name a file.
    UnaskedWithoutFiles,
}

#[derive(Clone, Copy, Debug)]
pub struct OperationRow {
    /// The name of its type in [`crate::ops`].
    pub operation: &'static str,
    pub name: &'static str,
    pub access: Access,
    pub reach: Reach,
    pub offered: &'static [(Offered, &'static str)],
}

impl OperationRow {
    pub fn route(&self) -> String {
        format!("/api/{}", self.name)
    }
}

/// Calls the macro `$expand` with every row. This layer makes [`OPERATIONS`] of them, and `ops`
/// binds each to its type, so there is one table and no import points upwards.
macro_rules! with_operations {
    ($expand:ident) => {
        $expand! {
            // Messages
            Post: "channels/post", Member, Post, [ChannelTool("post"), TeamTool("post_to_channel"), UnaskedWithoutFiles("post")];
            PostFiles: "channels/post-files", Member, Post, [];
            Prepare: "channels/prepare", Member, Post, [];
            Stage: "channels/stage", Member, Custom, [];
            Upload: "channels/upload", Member, Custom, [];
            Download: "channels/download", Member, Custom, [];
            Edit: "channels/message-edit", Member, Post, [];
            Delete: "channels/message-delete", Member, Post, [];
            FindMessage: "channels/message", Member, Post, [];
            Reading: "channels/read", Member, Stream, [ChannelTool("read"), Unasked("read")];
            Search: "channels/search", Member, Stream, [ChannelTool("search"), Unasked("search")];
            Wait: "channels/wait", Member, Stream, [ChannelTool("wait"), Unasked("wait")];
            Question: "channels/ask", Member, Stream, [UnaskedWithoutFiles("ask")];
            Export: "channels/export", Member, Stream, [];
            MessageStatus: "channels/status", Member, Post, [Unasked("status")];
            React: "channels/react", Member, Post, [ChannelTool("react"), Unasked("react")];
            ListReactions: "channels/reactions", Anyone, Host, [];
            Share: "channels/share", Member, Post, [];
            SetStar: "channels/star", Member, Post, [];
            ListStars: "channels/stars", Member, Post, [];
            ListViews: "channels/views", Member, Get, [];
            SaveView: "channels/save-view", Anyone, Host, [];
            RemoveView: "channels/remove-view", Anyone, Host, [];
            ExpectsAnswers: "channels/expects-answers", Member, Post, [];
            RoundProgress: "channels/round", Member, Post, [];
            ReadExcerpt: "channels/excerpt", Anyone, Host, [];
            FindReader: "channels/reader", Anyone, Host, [];
            MarkRead: "channels/mark-read", Anyone, Host, [];
            LoadDraft: "drafts/load", Anyone, Local, [];
            SaveDraft: "drafts/save", Anyone, Local, [];

            // Channels and members
            ListChannels: "channels/list", Member, Get, [ChannelTool("list"), Unasked("list")];
            ChannelNames: "channels/names", Anyone, Local, [];
            ShowChannel: "channels/show", Member, Post, [];
            SummariseChannel: "channels/summary", Anyone, Host, [];
            SurveyChannel: "channels/overview", Anyone, Host, [];
            CreateChannel: "channels/create", Anyone, Host, [];
            SetChannel: "channels/set", Anyone, Host, [];
            DestroyChannel: "channels/destroy", Operator("channels cannot be destroyed"), Host, [];
            CheckChannels: "channels/check", Anyone, Host, [];
            AddMembers: "members/add", Anyone, Host, [];
            Join: "members/join", Anyone, Host, [];
            SetMembers: "members/set", Anyone, Host, [];
            SetLead: "members/lead", Anyone, Host, [];
            RemoveMembers: "members/remove", Anyone, Host, [];
            CreateTeam: "teams/create", Anyone, Host, [TeamTool("create_channel")];
            AddToTeam: "teams/add", Anyone, Host, [TeamTool("add_to_channel")];
            ListTeams: "teams/list", Member, Get, [TeamTool("list_channels")];

            // Sessions
            ListSessions: "sessions/list", Anyone, Local, [];
            AddSession: "sessions/add", Anyone, Local, [];
            RemoveSession: "sessions/remove", Anyone, Local, [];
            RunTerminal: "sessions/run", Anyone, Local, [];
            BecomeTerminal: "sessions/become", Anyone, Local, [];
            ReportHook: "sessions/report", Anyone, Local, [];
            AwaitPrompt: "sessions/await-prompt", Anyone, Local, [];

            // Agents
            CreateAgent: "agents/create", Anyone, Local, [];
            Recruit: "agents/recruit", Anyone, Host, [TeamTool("create_agent")];
            OpenAssistant: "agents/assistant", Anyone, Local, [];
            FindAgent: "agents/find", Anyone, Local, [];
            ListAgents: "agents/list", Anyone, Local, [];
            ShowAgent: "agents/show", Anyone, Local, [];
            SetAgent: "agents/set", Anyone, Local, [];
            RenameAgent: "agents/rename", Anyone, Host, [];
            RestartAgent: "agents/restart", Anyone, Local, [];
            StopAgent: "agents/stop", Anyone, Local, [];
            ForkAgent: "agents/fork", Anyone, Local, [];
            SoleChannels: "agents/sole-channels", Anyone, Host, [];
            DeleteAgent: "agents/delete", Anyone, Host, [];
            OpenHistory: "agents/history", Anyone, Local, [];
            BeginTurn: "agents/ask", Anyone, Custom, [];
            ListProviders: "providers/list", Anyone, Local, [];
            ListModels: "providers/models", Anyone, Local, [];
            ListPermits: "permits/list", Anyone, Local, [];
            AnswerPermit: "permits/answer", Operator("permission requests cannot be answered"), Local, [];

            // The home and its server
            EngineStatus: "channels/engine", Anyone, Get, [];
            EngineAction: "channels/engine/action", Anyone, Post, [];
            ListQueues: "engine/queues", Anyone, Local, [];
            ListEvents: "engine/events", Anyone, Local, [];
            RecentProblems: "engine/problems", Anyone, Local, [];
            ListInbox: "inbox", Anyone, Host, [];
            Doctor: "doctor", Anyone, Local, [];
            ShowToken: "tokens/show", Operator("the home's token cannot be shown"), Local, [];
            CreateToken: "tokens/create", Operator("tokens cannot be created"), Host, [];
            ListTokens: "tokens/list", Anyone, Host, [];
            RevokeTokens: "tokens/revoke", Operator("tokens cannot be revoked"), Host, [];
            ChangeFleet: "server/change-fleet", Operator("a fleet cannot be joined or left"), Local, [];
            FleetTroubles: "server/fleet", Anyone, Get, [];
            Loan: "server/lend", Anyone, Post, [];
            StopServer: "server/stop", Anyone, Post, [];
        }
    };
}
pub(crate) use with_operations;

macro_rules! row {
    ($type:ident: $name:literal, $access:ident $(($why:literal))?, $reach:ident, [$($offer:ident($word:literal)),*]) => {
        $crate::protocol::operations::OperationRow {
            operation: stringify!($type),
            name: $name,
            access: $crate::protocol::operations::Access::$access $(($why))?,
            reach: $crate::protocol::operations::Reach::$reach,
            offered: &[$(($crate::protocol::operations::Offered::$offer, $word)),*],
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
    let all = OPERATIONS.iter().flat_map(|row| row.offered);
    all.filter(|(its_way, _)| *its_way == way).map(|(_, word)| *word).collect()
}
