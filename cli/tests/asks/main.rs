//! `ask`, `send`, `lock`, `serve`, `list`, `graph` and `status`, as a user runs them.

#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;

mod asking;
mod brokers;
mod healing;
mod keeping;
mod locking;
mod looking;
mod person;
mod progress;
mod serving;
mod stderr;
mod support;
