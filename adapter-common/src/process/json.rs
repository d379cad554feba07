//! How a report serialises: as the object that `unwedge run --json` prints.
//!
//! The structs here define that object: their field names are part of the stable interface.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Serialize, Serializer};
use unwedge_core::run::{Output, ProcessInfo};

use super::{Outcome, Report, Spill};

#[derive(Serialize)]
struct ReportFields<'a> {
    outcome: Outcome,
    code: Option<i32>,
    signal: Option<i32>,
    escalated: bool,
    duration_ms: u64,
    silent_ms: u64,
    stdout: StreamFields,
    stderr: StreamFields,
    descendants_ended: usize,
    survivors: &'a [u32],
    running: &'a [ProcessInfo],
    kept: Vec<KeptFields<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    incomplete: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    shell_was_updated: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spill: Option<SpillFields<'a>>,
}

#[derive(Serialize)]
struct StreamFields {
    text: String,
    /// All that was written, kept or not.
    bytes: u64,
    truncated: bool,
}

impl StreamFields {
    fn of(output: &Output) -> Self {
        Self { text: output.text(), bytes: output.total(), truncated: output.is_truncated() }
    }
}

#[derive(Serialize)]
struct KeptFields<'a> {
    pid: u32,
    command: &'a str,
}

impl<'a> KeptFields<'a> {
    fn of(process: &'a ProcessInfo) -> Self {
        Self { pid: process.pid(), command: process.command() }
    }
}

#[derive(Serialize)]
struct SpillFields<'a> {
    path: Cow<'a, str>,
    bytes: u64,
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
}

impl<'a> SpillFields<'a> {
    fn of(spill: &'a Spill) -> Self {
        Self {
            path: spill.path().to_string_lossy(),
            bytes: spill.written(),
            truncated: spill.is_truncated(),
            error: spill.error(),
        }
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = ReportFields {
            outcome: self.outcome(),
            code: self.code(),
            signal: self.signal(),
            escalated: self.escalated(),
            duration_ms: millis(self.duration()),
            silent_ms: millis(self.silent_for()),
            stdout: StreamFields::of(self.stdout()),
            stderr: StreamFields::of(self.stderr()),
            descendants_ended: self.descendants_ended(),
            survivors: self.survivors(),
            running: self.running(),
            kept: self.kept().iter().map(KeptFields::of).collect(),
            incomplete: self.is_incomplete(),
            shell_was_updated: self.shell_was_updated(),
            spill: self.spill().map(SpillFields::of),
        };
        fields.serialize(serializer)
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
