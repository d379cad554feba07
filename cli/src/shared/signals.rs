//! The signals that ask a command to stop.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

const STOPS: [SignalKind; 3] =
    [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];

/// What [`StopSignals::next`] gives for SIGINT.
pub const INTERRUPTED: u8 = 128 + SignalKind::interrupt().as_raw_value() as u8;

/// SIGINT, SIGTERM and SIGHUP, caught from the moment that this is made.
#[derive(Debug)]
pub struct StopSignals(Vec<(SignalKind, Signal)>);

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Self::listen_to(&STOPS)
    }

    /// As [`Self::listen`], but a server that was started under `nohup` outlives its terminal.
    pub fn listen_as_server() -> io::Result<Self> {
        Self::listen_unless_ignored(&[SignalKind::hangup()])
    }

    /// As [`Self::listen`], but those of these `kinds` that we were started to ignore stay ignored.
    pub fn listen_unless_ignored(kinds: &[SignalKind]) -> io::Result<Self> {
        // Only Linux tells this without `unsafe`. Signal 1 is the mask's lowest bit.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
        let stays =
            |kind: &SignalKind| kinds.contains(kind) && mask >> (kind.as_raw_value() - 1) & 1 == 1;
        Self::listen_to(&Vec::from_iter(STOPS.into_iter().filter(|kind| !stays(kind))))
    }

    fn listen_to(kinds: &[SignalKind]) -> io::Result<Self> {
        // If we inherited an ignored SIGCHLD, the kernel would throw our children's statuses away.
        let _ = signal(SignalKind::child())?;
        kinds.iter().map(|&kind| Ok((kind, signal(kind)?))).collect::<Result<_, _>>().map(Self)
    }

    /// Waits for the next one, and gives the exit code that stands for it: 128 + its number.
    pub async fn next(&mut self) -> u8 {
        poll_fn(|cx| {
            let mut caught = self.0.iter_mut().filter_map(|(kind, signal)| {
                signal.poll_recv(cx).is_ready().then(|| 128 + kind.as_raw_value() as u8)
            });
            caught.next().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
