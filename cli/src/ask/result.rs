//! How the result of `ask` or `send` is shown, as text or as JSON.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};
use unwedge_tokio::{AskError, ConnectError, Delivery, Inert, Message, show_duration};

use crate::exit::{self, Failure};
use crate::message::transcript;
use crate::{json, terminal};

#[derive(Debug)]
pub enum Done {
    Replied(Message),
    Sent(Delivery),
}

/// A failure, with its JSON form.
#[derive(Debug)]
pub struct Problem {
    failure: Failure,
    json: Value,
}

impl Problem {
    fn new(outcome: &str, error: &dyn Display, failure: Failure) -> Self {
        Self { json: json!({"outcome": outcome, "error": error.to_string()}), failure }
    }

    fn coded(outcome: &str, code: u8, error: impl Display) -> Self {
        Self::new(outcome, &error, Failure::new(code, &error))
    }

    pub fn other(error: impl Display) -> Self {
        Self::coded("error", exit::ERROR, error)
    }

    pub fn cancelled(code: u8) -> Self {
        Self::coded("cancelled", code, "cancelled by a signal")
    }

    pub fn no_reply(after: Duration) -> Self {
        let error = format!("timed out: no reply within {}", show_duration(after));
        Self::coded("timed_out", exit::TIMED_OUT, error)
    }

    pub fn broker_silent(after: Duration) -> Self {
        let error = format!("timed out: the broker did not answer within {}", show_duration(after));
        Self::coded("timed_out", exit::TIMED_OUT, error)
    }

    pub fn with_note(mut self, note: impl Display) -> Self {
        self.json["note"] = note.to_string().into();
        Self { failure: self.failure.with_note(note), json: self.json }
    }
}

impl From<ConnectError> for Problem {
    fn from(error: ConnectError) -> Self {
        let (text, failure) = (error.to_string(), Failure::from(error));
        Self::new(
            if failure.code() == exit::LOST { "broker_lost" } else { "error" },
            &text,
            failure,
        )
    }
}

impl From<AskError> for Problem {
    fn from(error: AskError) -> Self {
        let (outcome, details) = match &error {
            AskError::Deadlock { cycle, .. } => {
                ("deadlock", vec![("cycle", cycle.sessions().iter().map(json::peer).collect())])
            }
            AskError::NotFound { suggestion, .. } => {
                ("not_found", vec![("suggestion", json!(suggestion))])
            }
            AskError::Ambiguous { .. } => ("ambiguous", vec![]),
            AskError::NotConnected { .. } => ("not_connected", vec![]),
            AskError::PeerLeft { peer, .. } => ("peer_left", vec![("from", json::peer(peer))]),
            AskError::Failed { peer, reason, .. } => {
                ("failed", vec![("from", json::peer(peer)), ("text", json!(reason))])
            }
            AskError::BrokerLost | AskError::Closed => ("broker_lost", vec![]),
            _ => ("error", vec![]),
        };
        let mut problem = Self::new(outcome, &error, error.clone().into());
        details.into_iter().for_each(|(name, value)| problem.json[name] = value);
        problem
    }
}

pub fn report(result: Result<Done, Problem>, to: &str, as_json: bool) -> Result<ExitCode, Failure> {
    match result {
        Err(Problem { failure, json }) => {
            if as_json {
                // The first failure is the one to report.
                let _ = json::print(&json);
            }
            return Err(failure);
        }
        Ok(Done::Replied(reply)) if as_json => {
            json::print(
                &json!({"outcome": "replied", "from": json::peer(reply.from()), "text": transcript(&reply)}),
            )?;
        }
        Ok(Done::Replied(reply)) => {
            let text = transcript(&reply);
            let text = if io::stdout().is_terminal() { terminal::inert_lines(&text) } else { text };
            exit::print(if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" })?;
        }
        Ok(Done::Sent(delivery)) if as_json => {
            json::print(
                &json!({"outcome": if delivery == Delivery::Queued { "queued" } else { "delivered" }}),
            )?;
        }
        Ok(Done::Sent(Delivery::Queued)) => {
            exit::print(format!(
                "queued: {} is not connected, and gets it if back within 24 hours\n",
                Inert(to)
            ))?;
        }
        Ok(Done::Sent(_)) => {}
    }
    Ok(ExitCode::SUCCESS)
}
