//! The one task that moves bytes between the client, the guard's state machine and the server.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::ReadBuf;
use unwedge_core::Instant;
use unwedge_protocol::guard::{Action, Guard, Limits};
use unwedge_tokio::Command;

use super::alarm::Alarm;
use super::client::Client;
use super::server::ServerRun;
use crate::shared::exit::{self, Failure};
use crate::shared::log;
use crate::shared::signals::StopSignals;

/// How long the client may take none of the last answers, before we exit without them.
const PATIENCE: Duration = Duration::from_secs(2);
/// After so many rounds, the server's run gets a turn.
const TURN: usize = 16;

pub struct Relay<'a> {
    guard: Guard,
    client: Client,
    server: Option<ServerRun>,
    command: &'a dyn Fn() -> Command,
    signals: StopSignals,
    alarm: Alarm,
    buffer: Box<[u8]>,
    phase: Phase,
    /// What the latest server has ended with.
    last_code: Option<u8>,
    signal_code: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Serving,
    Leaving,
    /// The last server is gone.
    Flushing {
        until: Instant,
    },
}

impl<'a> Relay<'a> {
    pub fn new(
        limits: Limits,
        client: Client,
        signals: StopSignals,
        command: &'a dyn Fn() -> Command,
    ) -> Self {
        let (alarm, buffer, phase) = (Alarm::new(), vec![0; 64 << 10].into(), Phase::Serving);
        let (guard, server) = (Guard::new(alarm.now(), limits), None);
        Self {
            guard,
            client,
            server,
            command,
            signals,
            alarm,
            buffer,
            phase,
            last_code: None,
            signal_code: None,
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        for _ in 0..TURN {
            self.act()?;
            // What is read is passed on at once, and time is looked at only after both.
            let steps = [
                self.read_server(cx),
                self.write_client(cx),
                self.read_client(cx),
                self.write_server(cx),
                self.watch_server(cx),
                self.watch_client(cx),
            ];
            self.guard.poll_log().inspect(|bytes| log::relay_or_drop(bytes));
            let is_idle = steps.iter().all(Poll::is_pending);
            if let Phase::Flushing { until } = self.phase {
                let is_late = self.alarm.poll(cx, Some(until)).is_ready();
                if (is_idle && !self.client.is_writing()) || self.alarm.now() >= until {
                    return Poll::Ready(self.outcome());
                } else if is_idle && !is_late {
                    return Poll::Pending;
                }
            } else if self.alarm.poll(cx, self.guard.poll_timeout()).is_ready() {
                self.guard.handle_timeout(self.alarm.now());
            } else if is_idle {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn outcome(&self) -> Result<(), Failure> {
        match self.signal_code.or(self.last_code).unwrap_or(0) {
            0 => Ok(()),
            code => Err(Failure::quiet(code)),
        }
    }

    fn act(&mut self) -> Result<(), Failure> {
        while let Some(action) = self.guard.poll_action() {
            match action {
                Action::Start => match ServerRun::start((self.command)()) {
                    Ok(server) => self.server = Some(server),
                    // A mistake in the config, which no restart would mend.
                    Err(error) if self.last_code.is_none() => {
                        return Err(Failure::new(error.exit_code(), error));
                    }
                    Err(error) => self.server_ended(&error.to_string(), error.exit_code()),
                },
                Action::CloseInput => self.server.iter_mut().for_each(ServerRun::close_input),
                Action::Stop => self.server.iter().for_each(ServerRun::stop),
                Action::Exit => self.phase = Phase::Flushing { until: self.alarm.now() + PATIENCE },
            }
        }
        Ok(())
    }

    fn server_ended(&mut self, how: &str, code: u8) {
        let unread = self.server.take().map_or(0, |server| server.unread());
        self.last_code = Some(code);
        self.guard.server_ended(self.alarm.now(), how, unread);
    }

    fn read_server(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let server =
            self.server.as_mut().filter(|it| self.guard.wants_server() || it.is_finished());
        let Some(server) = server else { return Poll::Pending };
        let mut buffer = ReadBuf::new(&mut self.buffer);
        ready!(server.poll_read(cx, &mut buffer));
        match buffer.filled() {
            [] => self.guard.server_closed(self.alarm.now()),
            bytes => self.guard.handle_server(self.alarm.now(), bytes),
        }
        Poll::Ready(())
    }

    fn write_client(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.client.poll_write(cx, || self.guard.poll_to_client(self.alarm.now())));
        while self.client.poll_write(cx, || self.guard.poll_to_client(self.alarm.now())).is_ready()
        {
        }
        if let (Phase::Flushing { until }, None) = (&mut self.phase, self.signal_code) {
            *until = self.alarm.now() + PATIENCE;
        }
        Poll::Ready(())
    }

    fn read_client(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.phase != Phase::Serving {
            return Poll::Pending;
        } else if !self.guard.wants_client() {
            // No more than a pipe's worth lies before the end, which must not go unseen.
            ready!(self.client.poll_has_closed(cx));
        }
        let mut buffer = ReadBuf::new(&mut self.buffer);
        ready!(self.client.poll_read(cx, &mut buffer));
        self.guard.handle_client(self.alarm.now(), buffer.filled());
        Poll::Ready(())
    }

    fn write_server(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut step = Poll::Pending;
        while let (Some(server), Some(bytes)) = (&mut self.server, self.guard.to_server())
            && let Poll::Ready(count) = server.poll_write(cx, bytes)
        {
            self.guard.wrote_to_server(self.alarm.now(), count);
            step = Poll::Ready(());
        }
        step
    }

    fn watch_server(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(server) = &mut self.server else { return Poll::Pending };
        let Some(report) = server.report() else {
            return server.poll_stderr(cx).map(|bytes| self.guard.handle_stderr(&bytes));
        };
        // Our stopping it is its failure, unless the client has left.
        let if_stopped = if self.phase == Phase::Serving { exit::ERROR } else { 0 };
        self.server_ended(&report.to_string(), exit::of_run(&report, if_stopped));
        Poll::Ready(())
    }

    fn watch_client(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Poll::Ready(code) = self.signals.poll_next(cx) {
            self.signal_code.get_or_insert(code);
            self.guard.stop(self.alarm.now());
        } else if self.phase == Phase::Serving && self.client.poll_left(cx).is_ready() {
            self.guard.client_closed(self.alarm.now());
        } else {
            return Poll::Pending;
        }
        if self.phase == Phase::Serving {
            self.phase = Phase::Leaving;
        }
        Poll::Ready(())
    }
}
