//! The object that `run --json` prints.

use std::fmt::Display;

use serde_json::{Value, json};
use unwedge_tokio::{Outcome, Output, Report};

use crate::shared::json::millis;

pub fn of_report(report: &Report) -> Value {
    let outcome = match report.outcome() {
        Outcome::Exited => "exited",
        Outcome::Signaled => "signaled",
        Outcome::TimedOut => "timed_out",
        Outcome::IdleTimedOut => "idle_timed_out",
        _ => "cancelled",
    };
    let mut object = summary(outcome, Some(report));
    if let Some(spill) = report.spill() {
        let (path, bytes) = (spill.path().to_string_lossy(), spill.written());
        object["spill"] = json!({"path": path, "bytes": bytes, "truncated": spill.is_truncated()});
        if let Some(error) = spill.error() {
            object["spill"]["error"] = error.into();
        }
    }
    object
}

pub fn spawn_failed(error: impl Display) -> Value {
    let mut object = summary("spawn_failed", None);
    object["error"] = error.to_string().into();
    object
}

/// The keys that are always there, even for a program that did not start.
fn summary(outcome: &str, report: Option<&Report>) -> Value {
    let stream = |output: Option<&Output>| {
        json!({
            "text": output.map(Output::text).unwrap_or_default(),
            "bytes": output.map_or(0, Output::total),
            "truncated": output.is_some_and(Output::is_truncated),
        })
    };
    json!({
        "outcome": outcome,
        "code": report.and_then(Report::code),
        "signal": report.and_then(Report::signal),
        "escalated": report.is_some_and(Report::escalated),
        "duration_ms": report.map_or(0, |report| millis(report.duration())),
        "stdout": stream(report.map(Report::stdout)),
        "stderr": stream(report.map(Report::stderr)),
        "descendants_ended": report.map_or(0, Report::descendants_ended),
        "survivors": report.map(Report::survivors).unwrap_or_default(),
    })
}
