//! Everything that a user can do, each as one [`Operation`] or [`Stream`].
//!
//! Front ends build these, and hand them to a [`Client`](crate::client::Client). The table in
//! [`crate::protocol::api::operations`] says who may call each one.

pub mod access;
pub mod admin;
pub mod agent;
pub mod channel;
pub mod context;
pub mod identity;
pub mod message;
pub mod operation;
pub mod session;
pub mod sink;
pub mod table;
pub mod task;
pub mod team;

pub use admin::doctor::{Check, Doctor};
pub use admin::engine::{EngineStatus, ListQueues};
pub use admin::events::{ListEvents, RecentProblems};
pub use admin::inbox::{DismissItems, ListInbox};
pub use admin::presence::ShowPresence;
pub use admin::recap::{FailedAttempt, Recap, RecordVisit, ShowRecap};
pub use admin::server::{ChangeFleet, FleetTroubles, HandOverEnvs, StopServer, Stopped};
pub use admin::status::{ListStatus, SessionKind, StatusRow, SurveyMembers};
pub use admin::tokens::{CreateToken, ListTokens, RevokeTokens, ShowToken};
pub use admin::usage::{ListUsage, Spender, UsageRow};
pub use agent::assistant::{AgentLimits, OpenAssistant, Recruit};
pub use agent::change::{RenameAgent, RestartAgent, SetAgent};
pub use agent::changes::{FileChange, FileChangeKind};
pub use agent::choices::Choices;
pub use agent::create::CreateAgent;
pub use agent::delete::{DeleteAgent, SoleChannels};
pub use agent::fork::ForkAgent;
pub use agent::history::{History, OpenHistory};
pub use agent::permits::{AnswerPermit, ListPermits, PermitAnswer};
pub use agent::providers::{ListModels, ListProviders, Model, Offer, Providers};
pub use agent::show::{
    AgentDetails, AgentOverview, AgentState, BeginTurn, FindAgent, ListAgents, RenewRound,
    ShowAgent,
};
pub use agent::stop::StopAgent;
pub use channel::check::CheckChannels;
pub use channel::join::Join;
pub use channel::list::{
    ChannelNames, ChannelSummary, ListChannels, ShowChannel, SummariseChannel,
};
pub use channel::manage::{CreateChannel, DestroyChannel, RuleChanges, SetChannel};
pub use channel::members::{AddMembers, RemoveMembers, SetLead, SetMembers};
pub use channel::newcomer::{Added, MemberChanges, Newcomer};
pub use channel::overview::{ChannelOverview, SurveyChannel};
pub use channel::with_lead::{
    AddAgents, ChannelWithLead, CreateChannelWithLead, ListChannelsWithLeads,
};
pub use context::{Context, Decide, ForwardedEnv, Scope, ServerLink};
pub use message::ask::Question;
pub use message::catch_up::CatchUp;
pub use message::change::{Changed, Delete, Edit};
pub use message::criteria::{Pattern, instant, moment};
pub use message::drafts::{LoadDraft, SaveDraft};
pub use message::export::Export;
pub use message::files::{Download, Stage, Upload, Uploaded};
pub use message::lookup::FindMessage;
pub use message::new_files::{FileSource, NewFile};
pub use message::post::Prepare;
pub use message::post_files::PostFiles;
pub use message::react::{React, ReactionsVersion};
pub use message::read::{Reading, Selection};
pub use message::release::{HandOff, ReleaseHolds, RetryJobs};
pub use message::round::{ExpectsAnswers, RoundProgress, RoundState};
pub use message::scroll::{FindReader, MarkRead, MayReturn, ReadExcerpt};
pub use message::search::Search;
pub use message::share::Share;
pub use message::star::{ListStars, SetStar, Starred};
pub use message::status::MessageStatus;
pub use message::tell::{Tell, Told};
pub use message::unread::MarkUnread;
pub use message::views::{ListViews, RemoveView, SaveView};
pub use message::wait::Wait;
pub use operation::{CallFailure, Callable, Caller, Listed, Operation, Stream};
pub use session::hook::{AwaitPrompt, ReportHook};
pub use session::launch::PaneChoice;
pub use session::memory::Recall;
pub use session::peek::PeekTerminal;
pub use session::register::{AddSession, ListSessions, RemoveSession, SessionAddress};
pub use session::run::{BecomeTerminal, RunTerminal};
pub use session::stop::{ResumeSessions, StopOutcome, StopSessions, Whom};
pub use sink::Sink;
pub use task::add_files::AddTaskWithFiles;
pub use task::plan;

pub use task::list::ListTasks;
pub use task::overview::{BoardOverview, SurveyBoard, TaskCard, TaskCounts};
pub use task::show::{HistoryEntry, ShowTask, TaskDetails};
pub use task::wait::{AwaitTasks, TaskProgress, WaitOutcome};
pub use team::down::StopTeam;
pub use team::init::InitTeam;
pub use team::plan::{FindTeam, PlanTeam, Proposal};
pub use team::purge::{PlanPurge, PurgeTeam};
pub use team::sandbox::{AwaitBaseline, RunInSandbox};
pub use team::up::StartTeam;

// These are operations too. They are defined lower down, because other layers use them.
pub use crate::protocol::api::wire::{EngineAction, Post};
pub use crate::protocol::team::task::ChangeTask;

// Arguments and replies, so that no front end needs the store.
pub use crate::store::Progress;
pub use crate::store::ledger::Release;
pub use crate::store::{
    Attachment, Change, Choice, Credentials, DraftTarget, Excerpt, Flaw, FleetChange, Grant,
    Recorded, Reporter, Spot, Watch,
};
