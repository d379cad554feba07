//! The server's settings, which the command takes from the flags of `unwedge mcp`.

use std::num::NonZeroU16;
use std::time::Duration;

use unwedge_cli_common::limits::RunLimits;
use unwedge_tokio::Settings;

use crate::budget::Budget;
use crate::client::ClientKind;

/// The flags of `unwedge mcp`.
#[derive(Debug)]
pub struct Options {
    /// Which broker and scope to use, and the defaults from the environment.
    pub settings: Settings,
    /// `--as`: the session's name. The default is made from the working folder's name.
    pub name: Option<String>,
    /// `--allow-register`: whether the model may add and remove tools.
    pub allow_register: bool,
    /// `--block`: how long a tool call may block. It should be below the client's own timeout.
    pub block: Duration,
    /// `--ask-timeout`: how long an ask stays open, unless the model gives it a timeout.
    pub ask_timeout: Option<Duration>,
    pub mode: Mode,
    /// `--result-budget`: the most that one result for a model may hold.
    pub budget: Budget,
    pub wake: Wake,
    pub parent: ParentCall,
    /// `--forget-after`: how long a conversation may be idle before it leaves the broker.
    pub forget_after: Duration,
    /// `--concurrency`: how many of the user's tools run at once.
    pub concurrency: NonZeroU16,
    /// The limits for tools that set none of their own.
    pub limits: RunLimits,
}

impl Options {
    /// The budget of a result for `client`, or `None` if its results are for a program.
    pub(super) fn budget_for(&self, client: ClientKind) -> Option<Budget> {
        match self.mode {
            Mode::Model => Some(self.budget),
            Mode::Auto if client != ClientKind::Other => Some(self.budget),
            Mode::Auto | Mode::Raw => None,
        }
    }
}

/// `--mode`: whether results are for a model or for a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// `Model` for a client that is known to be an agent, and `Raw` for any other.
    Auto,
    /// A result is clean text within the budget. A tool that outlasts `--block` goes on in the
    /// background, and its result comes through `wait`.
    Model,
    /// A result is whole and as it was printed. A tool call blocks until its tool has ended.
    Raw,
}

/// The ways to wake an idle agent that the user allows.
#[derive(Clone, Debug)]
pub struct Wake {
    /// `--wake`: whether to use the client's own way, which Claude Code and Codex have.
    pub natively: bool,
    /// `--wake-command`: code for `bash -c`, which gets the wake-up line on its stdin.
    pub command: Option<String>,
}

/// Whether a session in whose tool call the agent was started counts as waiting for the agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParentCall {
    /// It does, if `UNWEDGE_CALL` names one.
    Inherited,
    /// It does not, as with `--no-parent`.
    None,
}
