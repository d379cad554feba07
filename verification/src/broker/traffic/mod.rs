//! Everything that well-behaved clients do, in two scopes that use the same ids and names, while
//! readers stall, connections die, the disk lags or fails, and the broker crashes.
//!
//! Nothing here predicts the router's answers. `checks` holds what clients hear against what
//! clients have said.

mod action;
mod checks;
mod perform;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde_json::Value;
use unwedge_protocol::broker::Config;

use self::action::{Action, Agent, Kind};
use super::{Client, World};
use crate::asks::with_counterexample;

/// The frame types, codes and deliveries that clients heard.
pub type Reached = BTreeSet<String>;

/// Reads any bytes as a run of traffic, plays it, and then has everyone fetch their mail and leave.
///
/// # Panics
/// With the run so far, when a property fails.
pub fn play(bytes: &[u8], reached: &mut Reached) {
    // Too few for pi's rate limit, or for the broker to forget a message.
    const LONGEST: usize = 200;
    let Some((&setup, steps)) = bytes.split_first() else { return };
    let mut world = World::new(Config { pi: setup & 1 == 1, ..Config::default() });
    world.slow_disk = setup & 0b110 != 0;
    world.chunk = if setup & 0b11000 == 0 { 97 } else { 4096 };
    let mut traffic = Traffic {
        world,
        conns: Vec::new(),
        messages: Vec::new(),
        states: BTreeMap::new(),
        step: 0,
        last_crash: 0,
    };

    let actions = steps.as_chunks().0.iter().take(LONGEST).map(|&step| Action::decode(step));
    let fetch =
        Agent::all().map(|agent| Action::Connect { agent, kind: Kind::Unwedge, eligible: false });
    let ending = fetch.flat_map(|connect| [Action::Settle, connect]).chain([Action::Settle]);
    with_counterexample(
        format_args!("{} sessions", Agent::all().count()),
        &mut Vec::new(),
        |run| {
            for action in actions.chain(ending) {
                run.push(action);
                traffic.step += 1;
                traffic.world.advance(Duration::from_millis(25));
                traffic.perform(action, reached);
            }
            traffic.assert_nothing_was_lost();
            traffic.world.assert_nothing_remains();
        },
    );
}

/// When something happened, in steps.
type Moment = usize;

#[derive(Debug)]
struct Traffic {
    world: World,
    /// By [`Client`].
    conns: Vec<Conn>,
    /// By message id.
    messages: Vec<SentMessage>,
    /// The payload of each revision of each scope's extension state.
    states: BTreeMap<(usize, u64), Value>,
    step: Moment,
    last_crash: Moment,
}

/// A connection, as its client knows it.
#[derive(Debug, Default)]
struct Conn {
    agent: Agent,
    kind: Kind,
    opened: Moment,
    /// The id that it was given.
    id: Option<String>,
    /// It has hung up, or the broker was killed.
    ended: bool,
    status: Option<String>,
    epoch: Option<String>,
    eligible: bool,
    /// The requests that await a delivery status.
    awaited: VecDeque<Request>,
    inbox: Vec<usize>,
    unacknowledged: Vec<Value>,
    /// The sessions as of its last `list`, kept up to date by events.
    view: Option<Vec<Value>>,
    /// The last `extension_owner` frame, and the last revision.
    owner: Value,
    revision: u64,
}

#[derive(Clone, Copy, Debug)]
enum Request {
    Send(usize),
    Cancel(usize),
    /// It follows each quiet ask, and its answer shows that the ask has been handled.
    Health,
}

/// A message, and all that is known of its fate.
#[derive(Debug, Default)]
struct SentMessage {
    frame: Value,
    sender: Client,
    to: Agent,
    /// For an exact send, the connection that it is meant for.
    exactly: Option<Client>,
    supersedes: Option<usize>,
    first_sent: Moment,
    sends: usize,
    refusals: usize,
    /// When its sender first heard that it was accepted, and whether as queued.
    accepted: Option<(Moment, bool)>,
    /// Its sender has tried to cancel or supersede it.
    retraction_tried: bool,
    /// When its sender heard that it had been cancelled or superseded.
    withdrawn: Option<Moment>,
    received_by: Vec<Client>,
    /// It has come with a number to acknowledge.
    kept: bool,
    /// The broker has been told that it arrived, and has had time to delete it.
    confirmed: bool,
}
