//! The steps of a schedule, and how bytes are read as those.

use super::oracle::{Method, Ticks};

/// One thing that the client, the server or the clock does. A step that is impossible in the present
/// state does nothing. A `usize` picks one of the requests to which the step can apply.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    ClientRequest(Method),
    /// The client sends two requests in one array.
    ClientBatch,
    ClientCancel(usize),
    ClientResponse(usize),
    ClientNotification,
    /// The client stops reading, or resumes.
    ClientStalls(bool),
    ClientCloses,

    /// The server responds to any request that it has got, so the response may be late or a repeat.
    ServerResponse(usize),
    /// The server responds to all of its requests in one array.
    ServerBatchResponse,
    /// The server responds to an open tool call with more than the client can take.
    OversizedResponse(usize),
    /// The server responds with a line that is too long, or is no JSON.
    MalformedResponse(usize),
    /// The server reports progress, or acknowledges a subscription.
    Progress(usize),
    /// The server responds to a ping or a handshake from the guard.
    ResponseToGuard {
        is_error: bool,
    },
    /// The server sends a request with this method.
    ServerRequest(&'static str),
    ServerCancel(usize),
    ServerNotification,
    /// The server writes a line of a JSON log to stdout.
    StrayLine,
    /// The server writes a secret to stderr.
    LogSecret,
    /// The server starts or stops using the CPU.
    UseCpu(bool),
    /// The server stops reading, and its pipe takes no more.
    StopReading {
        within_a_line: bool,
    },
    /// The server stops reading, but its pipe takes everything.
    StopReadingIntoPipe,
    ResumeReading,
    CloseStdout,
    /// The server exits, if its stdin has been closed.
    Exit,
    Crash,

    /// The client's next request, and the server's next response, each share a line with other text.
    MixNextLines,
    /// The system starts or stops reporting CPU time.
    ReportCpuTime(bool),
    /// The guard gets a signal to stop.
    Signal,
    Wait(Ticks),
}

/// How often servers crash. A server has to live for a while before it can be found frozen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crashes {
    Often,
    Seldom,
}

impl Step {
    /// The widths of the ranges set how often each step occurs.
    pub fn decode(kind: u8, argument: u8, crashes: Crashes) -> Self {
        let pick = usize::from(argument);
        match kind % 51 {
            0..5 => Self::ClientRequest(Method::Tool),
            5 => Self::ClientRequest(Method::List),
            6 if argument & 1 == 0 => Self::ClientRequest(Method::Listen),
            6 => Self::ClientRequest(Method::Initialize),
            7 => Self::ClientBatch,
            8 | 9 => Self::ClientCancel(pick),
            10..15 => Self::ServerResponse(pick),
            15 => Self::ServerBatchResponse,
            16 => Self::MalformedResponse(pick),
            17 | 18 => Self::Progress(pick),
            19 | 20 => Self::ResponseToGuard { is_error: argument < 32 },
            21 => Self::ServerRequest(["elicitation/create", "roots/list", "ping"][pick % 3]),
            22 | 23 => Self::ClientResponse(pick),
            24 => Self::ServerCancel(pick),
            25 => Self::ClientNotification,
            26 => Self::ServerNotification,
            27 => Self::StrayLine,
            28 if argument < 96 => Self::StopReading { within_a_line: argument < 48 },
            28 if argument < 192 => Self::StopReadingIntoPipe,
            28 | 29 => Self::ResumeReading,
            30 => Self::ClientStalls(argument < 64),
            31 if argument < 8 => Self::ClientCloses,
            31 if argument < 12 => Self::Signal,
            31 if argument < 48 => Self::CloseStdout,
            32 => Self::Exit,
            33..37 if crashes == Crashes::Often => Self::Crash,
            37 if argument < 24 => Self::Wait(240),
            37 | 38 => Self::Wait(Ticks::from(argument % 20)),
            48 => Self::LogSecret,
            49 if argument < 32 => Self::ReportCpuTime(argument < 16),
            49 => Self::UseCpu(argument < 144),
            50 if argument < 64 => Self::OversizedResponse(pick),
            50 => Self::MixNextLines,
            _ => Self::Wait(Ticks::from(argument % 4)),
        }
    }
}
