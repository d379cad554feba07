//! What can happen in a run of traffic.

use unwedge_protocol::frame::Dialect;
use unwedge_protocol::store::JobQueue;

/// One of four sessions in one of two scopes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Agent {
    pub(super) scope: usize,
    number: usize,
}

impl Agent {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..8).map(|index| Self { scope: index / 4, number: index % 4 })
    }

    pub(super) fn id(self) -> String {
        format!("id{}", self.number)
    }

    /// Two sessions of each scope share a name and a folder, and so may get each other's mail.
    pub(super) fn is_twin(self) -> bool {
        self.number >= 2
    }

    pub(super) fn name(self) -> String {
        if self.is_twin() { "Twin".into() } else { format!("Name{}", self.number) }
    }

    /// Whether what is addressed to this session may reach `other`.
    pub(super) fn may_reach(self, other: Self) -> bool {
        self == other || (self.scope == other.scope && self.is_twin() && other.is_twin())
    }
}

/// Marks all that a scope's sessions write, so that it shows if it reaches the other.
pub(super) fn mark(scope: usize) -> &'static str {
    ["<left>", "<right>"][scope]
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Pi,
    Unwedge,
    OneShot,
}

impl Kind {
    pub(super) fn dialect(self) -> Dialect {
        if self == Self::Pi { Dialect::Pi } else { Dialect::Unwedge }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Style {
    Plain,
    ByName,
    Exact,
    Durable,
    Ask,
    QuietAsk,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Exit {
    Unregister,
    Shutdown,
    Killed,
}

/// What a session does on its newest connection. `back` picks one of its recent messages.
#[derive(Clone, Copy, Debug)]
pub(super) enum Act {
    Send { to: Agent, style: Style },
    Reply { back: usize },
    Resend { back: usize },
    Cancel { back: usize },
    Supersede { back: usize },
    Receipt { back: usize },
    Acknowledge,
    Presence,
    JoinNamespace { eligible: bool },
    Publish { to_owner: bool },
    Commit,
    Stall,
    Unstall,
    Leave(Exit),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    /// A new connection, which replaces any that the session has.
    Connect {
        agent: Agent,
        kind: Kind,
        eligible: bool,
    },
    /// A session that is not connected connects first.
    By(Agent, Act),
    Job {
        queue: JobQueue,
        fail: bool,
    },
    Seconds {
        count: u64,
        timer: bool,
    },
    Crash,
    /// Every client reads and every job ends, and then all must agree.
    Settle,
}

impl Action {
    pub(super) fn decode([what, agent, detail]: [u8; 3]) -> Self {
        // Most of a run is in one scope, so that its sessions meet often.
        let agent = Agent { scope: usize::from(agent >= 192), number: usize::from(agent % 4) };
        let flag = detail >= 128;
        let pick = usize::from(detail);
        let to = Agent { number: pick % 4, ..agent };
        // More than half of the time, this picks the latest message.
        let back = pick % 4 / 2 * (pick / 4 % 4);
        let act = match what % 64 {
            0..=5 => {
                let kind =
                    [Kind::Pi, Kind::Pi, Kind::Unwedge, Kind::Unwedge, Kind::OneShot][pick % 5];
                return Self::Connect { agent, kind, eligible: flag };
            }
            6..=12 => {
                let queue = [
                    JobQueue::Durable,
                    JobQueue::Durable,
                    JobQueue::Lookup,
                    JobQueue::Quick,
                    JobQueue::Load,
                ][pick % 5];
                return Self::Job { queue, fail: detail >= 192 };
            }
            13..=14 => return Self::Seconds { count: u64::from(detail % 4) + 1, timer: flag },
            15 if flag => return Self::Crash,
            15..=19 => return Self::Settle,
            20..=25 => Act::Send { to, style: Style::Plain },
            26..=27 => Act::Send { to, style: Style::Durable },
            28..=34 if pick % 3 == 2 && flag => Act::Send { to, style: Style::QuietAsk },
            28..=34 => Act::Send { to, style: [Style::ByName, Style::Exact, Style::Ask][pick % 3] },
            35..=37 => Act::Reply { back },
            38..=41 => Act::Resend { back },
            42..=43 => Act::Cancel { back },
            44..=45 => Act::Supersede { back },
            46..=47 => Act::Receipt { back },
            48 => Act::Acknowledge,
            49 => Act::Presence,
            50 => Act::JoinNamespace { eligible: flag },
            51 => Act::Publish { to_owner: flag },
            52..=54 => Act::Commit,
            55..=57 if flag => Act::Stall,
            55..=57 => Act::Unstall,
            _ => Act::Leave([Exit::Unregister, Exit::Shutdown, Exit::Killed][pick % 3]),
        };
        Self::By(agent, act)
    }
}
