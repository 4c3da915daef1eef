//! Tests of the built commands and of the library, as one binary so that it links once.
//!
//! Those that need another program are ignored by plain `cargo test`; `tests/run` installs the
//! programs and runs them all.

mod access;
mod adoption;
mod agents;
mod answers;
mod base;
mod base_storm;
mod beside_desk;
mod budgets;
mod changing_files;
mod channels;
mod channels_with_leads;
mod chat;
mod chat_agents;
mod chat_board;
mod chat_members;
mod chat_messages;
mod command_habits;
mod concurrent_writes;
mod conversations;
mod damaged_files;
mod delivery;
mod dialects;
mod embedding;
mod engine;
mod environments;
mod examples;
mod file_model;
#[cfg(feature = "nats")]
mod fleet_erasure;
#[cfg(feature = "nats")]
mod fleet_faults;
#[cfg(feature = "nats")]
mod fleets;
mod growth;
mod holds;
mod http;
mod kills;
mod landing;
mod landing_changes;
mod landing_checks;
mod landing_failures;
mod landing_simulation;
mod landing_storm;
mod layers;
mod ledger;
mod limits;
mod long_boards;
mod machine_failures;
mod manuals;
mod mcp;
mod members;
mod mistyped_names;
#[cfg(target_os = "linux")]
mod on_linux;
mod operator;
mod pauses;
mod permissions;
mod pipes_and_waits;
mod properties;
mod reading;
mod real_agents;
mod real_projects;
#[cfg(all(feature = "nats", target_os = "linux"))]
mod real_readme;
mod real_safeguards;
#[cfg(target_os = "linux")]
mod real_sandbox;
mod real_steering;
mod real_tasks;
mod real_terminals;
mod recovery;
mod released_homes;
mod remote;
mod repositories;
mod round_simulation;
mod rounds;
#[cfg(target_os = "linux")]
mod sandbox;
mod screens;
mod scripts;
mod search_and_marks;
mod serving;
mod simulation;
mod snapshots;
mod starter;
mod supervisors;
mod support;
mod task_changes;
#[cfg(feature = "nats")]
mod task_fleets;
mod task_server;
mod task_simulation;
mod task_steering;
mod task_storm;
mod task_turns;
mod tasks;
mod team_file;
mod tmux;
mod turns;
mod untrusted_text;
mod worktrees;
mod zones;
