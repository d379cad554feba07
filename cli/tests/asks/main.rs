//! `ask`, `send`, `serve`, `list`, `graph` and `status`, as a user runs them.

#[path = "../common/mod.rs"]
mod common;

mod asking;
mod brokers;
mod looking;
mod progress;
mod serving;
mod support;
