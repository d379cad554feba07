//! What the subcommands, the MCP server, the guard and the tool files share. It imports none of them.

pub mod agent;
pub mod ancestors;
pub mod budget;
pub mod connect;
pub mod departure;
pub mod disk;
pub mod exit;
pub mod flags;
pub mod json;
pub mod json_text;
pub mod log;
pub mod message;
pub mod signals;
pub mod spills;
pub mod terminal;
pub mod view;
