//! The object that `run --json` prints.

use std::fmt::Display;

use serde::Serialize;
use unwedge_tokio::{Outcome, Output, Report};

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    outcome: &'static str,
    code: Option<i32>,
    signal: Option<i32>,
    escalated: bool,
    duration_ms: u128,
    stdout: Stream,
    stderr: Stream,
    descendants_ended: usize,
    survivors: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spill: Option<Spill>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Debug, Default, Serialize)]
struct Stream {
    text: String,
    bytes: u64,
    truncated: bool,
}

#[derive(Debug, Serialize)]
struct Spill {
    path: String,
    bytes: u64,
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Summary {
    pub fn of(report: &Report) -> Self {
        let stream = |output: &Output| Stream {
            text: output.text(),
            bytes: output.total(),
            truncated: output.is_truncated(),
        };
        Self {
            outcome: match report.outcome() {
                Outcome::Exited => "exited",
                Outcome::Signaled => "signaled",
                Outcome::TimedOut => "timed_out",
                Outcome::IdleTimedOut => "idle_timed_out",
                _ => "cancelled",
            },
            code: report.code(),
            signal: report.signal(),
            escalated: report.escalated(),
            duration_ms: report.duration().as_millis(),
            stdout: stream(report.stdout()),
            stderr: stream(report.stderr()),
            descendants_ended: report.descendants_ended(),
            survivors: report.survivors().to_vec(),
            spill: report.spill().map(|spill| Spill {
                path: spill.path().to_string_lossy().into_owned(),
                bytes: spill.written(),
                truncated: spill.is_truncated(),
                error: spill.error().map(str::to_owned),
            }),
            error: None,
        }
    }

    pub fn spawn_failed(error: impl Display) -> Self {
        Self { outcome: "spawn_failed", error: Some(error.to_string()), ..Self::default() }
    }

    pub fn to_line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("strings and numbers always serialize");
        line.push(b'\n');
        line
    }
}
