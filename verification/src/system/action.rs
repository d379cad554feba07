//! What can happen in the whole system.

use unwedge_core::TaskKind;
use unwedge_core::session::Direction;
use unwedge_protocol::store::JobQueue;

use crate::asks::{Mix, PoolNo};

/// The ids and names of the lasting sessions, which all work in one folder. The second and third have
/// the same name. The last has an id that starts with the first's, and the second's id for its name.
pub(super) const LASTING: [(&str, &str); 4] =
    [("anna", "lead"), ("bob", "twin"), ("cleo", "twin"), ("annabel", "bob")];

/// What a new process registers as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One of the four lasting sessions. If that one is running, this takes it over.
    Lasting(usize),
    /// A one-shot client.
    OneShot,
}

/// How a broker ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// It saves what is unacknowledged, finishes its jobs, and writes down the sessions.
    Clean,
    /// Its jobs are not done.
    Kill,
    /// What was not synced is undone too.
    PowerCut,
}

/// Who notices that a socket has broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Both ends do.
    Both,
    /// Only the client. What the broker writes vanishes, until all is calm.
    Client,
    /// Only the broker, likewise.
    Broker,
}

/// One step of a schedule. Processes, sessions and sockets are counted from zero, in the order of
/// their starting. An action that is not possible does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are described with their variants")]
pub enum Action {
    /// The process `by` asks the session `to`, and waits this many seconds at most.
    Ask { by: usize, to: usize, seconds: u64 },
    /// It does so without blocking.
    AskReleased { by: usize, to: usize },
    /// It has one of its released asks block again.
    Block { by: usize, pick: usize },
    /// It waits for either of two sessions.
    DeclareAny { by: usize, among: [usize; 2] },
    /// It claims a slot, and waits this many seconds for it, or not at all.
    Acquire { by: usize, pool: PoolNo, seconds: Option<u64> },
    /// It sends a plain message, padded with this many bytes.
    Send { by: usize, to: usize, padding: usize },
    /// It declares a wait, for a session that it knows by its name or its id.
    Declare { by: usize, other: usize, direction: Direction, by_name: bool },
    /// It asks two sessions for the first answer.
    AskAny { by: usize, among: [usize; 2] },
    /// It begins a task, of the session or `nested` in its present one, and makes its next requests there.
    BeginTask { by: usize, kind: TaskKind, nested: bool },
    /// It moves its present task to the background.
    Detach { by: usize },
    /// It makes its next requests in another of its tasks, or in none.
    Switch { by: usize, pick: usize },
    /// It begins a call.
    BeginCall { by: usize },
    /// It declares that one of the last few calls, which may have ended, waits for it.
    DeclareByCall { by: usize, pick: usize },
    /// It reads one message, and acknowledges it.
    Read { by: usize },
    /// It takes its next message this many times, and fails each time to handle it.
    Fumble { by: usize, times: usize },
    /// It reads up to an ask, and answers that, perhaps with a question.
    Reply { by: usize, and_ask: bool },
    /// It drops one of its open requests, or gives a slot back.
    Withdraw { by: usize, pick: usize },
    /// It releases one, if that is an ask.
    Release { by: usize, pick: usize },
    /// A process starts.
    Start(Role),
    /// A process closes its session.
    Close(usize),
    /// A process is killed.
    Kill(usize),
    /// A process's socket breaks.
    Cut(usize, Side),
    /// The broker ends.
    Crash(Crash),
    /// A broker starts.
    Restart,
    /// The broker reads from a socket, up to this many bytes.
    Up(usize, usize),
    /// The broker writes up to this many bytes to a socket, and its client reads as many.
    Down(usize, usize),
    /// A process connects, if it wants to.
    Connect(usize),
    /// A job on disk ends, or fails.
    Job { queue: JobQueue, fail: bool },
    /// `Flow` leaves a socket's input unread, until all is `Calm`.
    Delay(usize),
    /// Bytes move, in pieces of this size, until none can. Jobs end too if the disk is `fast`.
    Flow { piece: usize, fast: bool },
    /// Time passes, and the timers fire or are late.
    Time { millis: u64, timers: bool },
    /// Everything that is under way ends, and all clients reconnect. Then the graph must be exact.
    Calm,
}

/// What there is to choose among.
pub(super) struct Choices {
    pub(super) processes: Vec<usize>,
    pub(super) sessions: usize,
    pub(super) sockets: Vec<usize>,
}

impl Action {
    /// Reads any three bytes as an action, and perhaps what usually follows it.
    pub(super) fn decode([kind, subject, detail]: [u8; 3], mix: Mix, among: &Choices) -> Vec<Self> {
        let subject = usize::from(subject);
        let pick = usize::from(detail);
        let flag = detail >= 128;
        // The newest of each kind are the likeliest to be of interest.
        let recent = |all: &[usize]| all.iter().rev().nth(subject % all.len().clamp(1, 6)).copied();
        let by = recent(&among.processes);
        let socket = recent(&among.sockets);
        let to = if pick % 8 < 5 { pick / 8 % LASTING.len() } else { among.sessions - 1 };
        let bytes = [1, 7, 90, 400, usize::MAX][pick % 5];
        let pools = mix != Mix::Asks;
        let tasks = mix == Mix::Tasks;
        let action = match kind % 64 {
            0 | 38..=39 | 41 | 51 if tasks => {
                let kind = if pick % 3 == 0 { TaskKind::Background } else { TaskKind::Awaited };
                by.map(|by| Self::BeginTask { by, kind, nested: pick % 4 == 0 })
            }
            49 if tasks && pick % 2 == 0 => by.map(|by| Self::Detach { by }),
            1 | 36 | 49 if tasks => by.map(|by| Self::Switch { by, pick }),
            3 if pools => by.map(|by| Self::AskAny { by, among: [to, subject / 8 % 3] }),
            0 if pools => by.map(|by| Self::AskReleased { by, to }),
            1..=2 if pools => by.map(|by| Self::Block { by, pick }),
            4 if pools => by.map(|by| Self::DeclareAny { by, among: [to, subject / 8 % 3] }),
            10..=19 | 25..=26 if pools => {
                let seconds = [None, Some(2), Some(600), Some(600)][pick / 4 % 4];
                by.map(|by| Self::Acquire { by, pool: pick % 3, seconds })
            }
            54 if pools => Some(Self::Job { queue: JobQueue::Quick, fail: flag }),
            55 if pools => Some(Self::Crash([Crash::Clean, Crash::Kill][pick % 2])),
            0..=9 => by.map(|by| Self::Ask { by, to, seconds: if flag { 2 } else { 600 } }),
            10..=11 => by.map(|by| Self::Fumble { by, times: [1, 2, 5, 6][pick % 4] }),
            12..=19 => by.map(|by| Self::Send { by, to, padding: 0 }),
            20 => by.map(|by| Self::BeginCall { by }),
            21..=22 if !flag => by.map(|by| Self::DeclareByCall { by, pick }),
            21..=24 => {
                let direction =
                    if subject < 128 { Direction::WaitsFor } else { Direction::AwaitedBy };
                by.map(|by| Self::Declare { by, other: to, direction, by_name: flag })
            }
            25..=26 => by.map(|by| Self::Read { by }),
            27..=32 => by.map(|by| Self::Reply { by, and_ask: flag }),
            33..=35 => by.map(|by| Self::Withdraw { by, pick }),
            36..=37 => by.map(|by| Self::Release { by, pick }),
            38..=40 => Some(Self::Start(Role::Lasting(pick % LASTING.len()))),
            41..=42 => Some(Self::Start(Role::OneShot)),
            43 => by.map(Self::Close),
            44..=45 => by.map(Self::Kill),
            46 => by.map(|by| Self::Cut(by, [Side::Both, Side::Client, Side::Broker][pick % 3])),
            47 if flag => Some(Self::Crash([Crash::Clean, Crash::Kill, Crash::PowerCut][pick % 3])),
            47..=48 => Some(Self::Restart),
            49..=50 => socket.map(|socket| Self::Up(socket, bytes)),
            51..=52 => socket.map(|socket| Self::Down(socket, bytes)),
            53 => by.map(Self::Connect),
            54..=55 => {
                let queue =
                    [JobQueue::Durable, JobQueue::Durable, JobQueue::Lookup, JobQueue::Load]
                        [pick % 4];
                Some(Self::Job { queue, fail: flag })
            }
            56..=57 => socket.map(Self::Delay),
            58..=60 => Some(Self::Time { millis: [60, 500, 3000, 11_000][pick % 4], timers: flag }),
            _ => Some(Self::Calm),
        };
        let piece = if subject % 16 == 15 { 97 } else { usize::MAX };
        let flow = if kind >= 64 { Some(Self::Flow { piece, fast: kind >= 128 }) } else { None };
        // Otherwise clients would seldom reconnect in the midst of other work.
        let recovers = subject % 2 == 0 && matches!(action, Some(Self::Cut(..) | Self::Crash(_)));
        let recovery = [Self::Restart, Self::Time { millis: 60, timers: true }];
        // And the disk would seldom fail just when it has mail to save.
        let fails = subject % 8 == 1 && matches!(action, Some(Self::Send { .. }));
        let slow = Self::Flow { piece, fast: false };
        let failure = [slow, Self::Job { queue: JobQueue::Durable, fail: true }]
            .into_iter()
            .filter(|_| fails);
        action
            .into_iter()
            .chain(failure)
            .chain(flow)
            .chain(recovery.into_iter().filter(|_| recovers))
            .collect()
    }
}
