//! The object that `run --json` prints for a program that did not start.

use std::fmt::Display;

use serde_json::{Value, json};
use unwedge_tokio::{Outcome, Report};

/// It has all the keys of a report.
pub fn spawn_failed(error: impl Display) -> Value {
    let mut object = json!(Report::new(Outcome::Exited));
    object["outcome"] = "spawn_failed".into();
    object["error"] = error.to_string().into();
    object
}
