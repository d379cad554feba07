//! Internal: the broker, without I/O.
//!
//! # Driving a [`Router`]
//!
//! Give it what is on disk with the `restore_*` methods, then report each new connection to
//! [`Router::accept`]. After any call, drain [`Router::poll_event`], and arrange to call
//! [`Router::handle_timeout`] at [`Router::poll_timeout`].
//!
//! To attend to a connection, on [`Event::Attend`] or when its socket is ready:
//! 1. Write [`Router::output`], and report that to [`Router::handle_written`], or a failure to
//!    [`Router::handle_write_error`].
//! 2. Do what [`Router::need`] says.
//!
//! Carry out each [`Event::Disk`] away from the sockets, in order within its [`Lane`], and report it
//! to [`Router::handle_done`]. Only the connection that caused it waits meanwhile.
//!
//! To stop, drop the sockets and tell the router nothing: nobody is to hear that others "left".

mod addressing;
mod asks;
mod backlog;
mod connection;
mod control;
mod disk;
mod dispatch;
mod extension_state;
mod extensions;
mod failure;
mod history;
mod inspect;
pub mod limits;
mod mail;
mod mailbox;
mod presence;
mod records;
mod roster;
mod send;
mod waits;

use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::String;
use core::time::Duration;

pub use connection::{ConnId, Need};
pub use disk::{Job, JobId, Lane};
pub use records::{ABSENT_FILE, ASKS_FOLDER, MAIL_FOLDER, RecordError, STATE_FOLDER};
use sha2::{Digest, Sha256};

use self::history::Key;
use crate::{Cycle, DEFAULT_ASK_TIMEOUT, Instant, Ledger, Peer, SessionId};

/// Only the broker's owner can connect, so a fixed hash is safe, and it keeps the router pure.
type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;

/// The moment of an input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For deadlines.
    pub instant: Instant,
    /// For timestamps, and for ages that outlast the broker.
    pub unix_ms: u64,
}

/// How a broker behaves.
#[derive(Clone, Debug)]
pub struct Config {
    /// For asks that name no timeout.
    pub ask_timeout: Duration,
    /// How long to go on with no session before [`Event::Idle`].
    pub idle_exit: Option<Duration>,
    /// Whether to keep pi's rate limit and its files of pending asks.
    pub pi: bool,
    /// The broker's process id, for `status`.
    pub pid: u32,
    /// Random bytes, from which new ids are derived.
    pub seed: [u8; 16],
}

impl Default for Config {
    fn default() -> Self {
        Self { ask_timeout: DEFAULT_ASK_TIMEOUT, idle_exit: None, pi: false, pid: 0, seed: [0; 16] }
    }
}

/// Something for the driver to do.
#[derive(Clone, Debug)]
pub enum Event {
    /// The connection has new output, or a new need.
    Attend(ConnId),
    /// Close the socket. The router has forgotten the connection.
    Drop(ConnId),
    /// Carry out a job on disk.
    Disk(JobId, Job),
    /// Worth a line in the log.
    Note(Note),
    /// No session has been here for [`Config::idle_exit`].
    Idle,
}

/// A line for the log.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Note {
    /// A wait was refused.
    #[error("wait refused: it would deadlock: {0}")]
    Deadlock(Cycle),
    /// The first's ask to the second reached its deadline.
    #[error("ask expired: {0} → {1}")]
    Expired(Peer, Peer),
    /// The broker closed a connection, for this reason.
    #[error("connection closed: {0}")]
    Closed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// The end of a connection's time to register, or to finish closing.
    Connection(ConnId),
    /// The end of stock askers' patience with a dropped session.
    Grace(SessionId),
    /// The deadline of an ask that has lost its edge, but may still be answered.
    Answer(Key),
    Idle,
}

/// The broker's whole state, and every decision that it makes.
#[derive(Clone, Debug)]
pub struct Router {
    config: Config,
    now: Now,
    started: Instant,
    /// Orders events within one instant, and makes each derived id new.
    sequence: u64,
    events: VecDeque<Event>,
    timers: BTreeSet<(Instant, Timer)>,
    idle_at: Option<Instant>,
    conns: connection::Connections,
    roster: roster::Roster,
    ledger: Ledger<Key>,
    history: history::History,
    post: mailbox::PostOffice,
    states: extension_state::States,
    jobs: disk::Jobs,
    counters: inspect::Counters,
}

impl Router {
    /// A broker with no connections and nothing stored.
    pub fn new(now: Now, config: Config) -> Self {
        let mut router = Self {
            config,
            now,
            started: now.instant,
            sequence: 0,
            events: VecDeque::new(),
            timers: BTreeSet::new(),
            idle_at: None,
            conns: Default::default(),
            roster: Default::default(),
            ledger: Ledger::new(),
            history: Default::default(),
            post: mailbox::PostOffice::new(now),
            states: Default::default(),
            jobs: Default::default(),
            counters: Default::default(),
        };
        router.watch_idleness();
        router
    }

    /// The next thing to do.
    pub fn poll_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if let Event::Attend(conn) = event {
            self.conns.attended(conn);
        }
        Some(event)
    }

    /// The earliest deadline. An idle broker has none.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due).into_iter().chain(self.ledger.poll_timeout()).min()
    }

    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Now) {
        self.now = now;
        self.ledger.handle_timeout(now.instant);
        self.settle();
        while self.timers.first().is_some_and(|&(due, _)| now.instant >= due) {
            match self.timers.pop_first().map(|(_, timer)| timer) {
                Some(Timer::Connection(conn)) => self.connection_due(conn),
                Some(Timer::Grace(member)) => self.end_grace(member),
                Some(Timer::Answer(ask)) => self.close_ask(&ask),
                Some(Timer::Idle) | None => self.events.push_back(Event::Idle),
            }
            self.settle();
        }
        self.sweep();
    }

    /// One input: what is due comes first, and what follows from the input comes last.
    fn step<T>(&mut self, now: Now, input: impl FnOnce(&mut Self) -> T) -> T {
        self.handle_timeout(now);
        let result = input(self);
        self.settle();
        result
    }

    fn settle(&mut self) {
        self.pass_on_endings();
        while self.close_one_overflowed() {
            self.pass_on_endings();
        }
    }

    fn watch_idleness(&mut self) {
        if let Some(due) = self.idle_at.take() {
            self.timers.remove(&(due, Timer::Idle));
        }
        if let (0, Some(span)) = (self.roster.connected(), self.config.idle_exit) {
            self.idle_at = Some(self.set_timer(span, Timer::Idle));
        }
    }

    fn set_timer(&mut self, after: Duration, timer: Timer) -> Instant {
        let due = self.now.instant + after;
        self.timers.insert((due, timer));
        due
    }

    fn tick(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    fn new_uuid(&mut self) -> String {
        let hash =
            Sha256::new().chain_update(self.config.seed).chain_update(self.tick().to_be_bytes());
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&hash.finalize()[..16]);
        alloc::string::ToString::to_string(uuid::Builder::from_random_bytes(bytes).as_uuid())
    }
}
