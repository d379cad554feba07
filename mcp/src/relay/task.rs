//! The one task that moves bytes between the client, the guard's state machine and the server.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::ReadBuf;
use unwedge_core::Instant;
use unwedge_tokio::Command;

use super::alarm::Alarm;
use super::client::Client;
use super::server::{ServerRun, StartError};
use super::{Guarded, LastServer};
use crate::guard::{Action, Guard};

/// How long the client may take none of the last answers, before we exit without them.
const PATIENCE: Duration = Duration::from_secs(2);
/// After so many rounds, the server's run gets a turn.
const TURN: usize = 16;

pub struct Relay<'a> {
    guard: Guard,
    client: Client,
    server: Option<ServerRun>,
    command: &'a dyn Fn() -> Command,
    log: fn(&[u8]),
    /// `None` once it has completed.
    stop: Option<Stop<'a>>,
    alarm: Alarm,
    buffer: Box<[u8]>,
    phase: Phase,
    last_server: Option<LastServer>,
}

type Stop<'a> = Pin<&'a mut dyn Future<Output = ()>>;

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
    pub fn new(guarded: Guarded<'a>, client: Client, stop: Stop<'a>) -> Self {
        let alarm = Alarm::new();
        Self {
            guard: Guard::new(alarm.now(), guarded.config, guarded.secrets),
            client,
            server: None,
            command: guarded.command,
            log: guarded.log,
            stop: Some(stop),
            alarm,
            buffer: vec![0; 64 << 10].into(),
            phase: Phase::Serving,
            last_server: None,
        }
    }

    /// It fails if the first server cannot be started.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<LastServer, StartError>> {
        for round in 1..=TURN {
            self.act()?;
            // What is read is passed on at once, and time is looked at only after both.
            let moves = [
                self.read_server(cx),
                self.write_client(cx),
                self.read_client(cx),
                self.write_server(cx),
            ];
            let mut is_idle = moves.iter().all(Poll::is_pending);
            // These seldom have news, and a look at them is a good part of a call's cost.
            if is_idle || round == TURN {
                is_idle &= self.watch_server(cx).is_pending();
                is_idle &= self.watch_client(cx).is_pending();
            }
            if let Some(bytes) = self.guard.poll_log() {
                (self.log)(&bytes);
            }
            if let Phase::Flushing { until } = self.phase {
                let is_late = self.alarm.poll(cx, Some(until)).is_ready();
                if (is_idle && !self.client.is_writing()) || self.alarm.now() >= until {
                    return Poll::Ready(Ok(self
                        .last_server
                        .take()
                        .expect("one is started at once")));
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

    fn act(&mut self) -> Result<(), StartError> {
        while let Some(action) = self.guard.poll_action() {
            match (action, &mut self.server) {
                (Action::Start, _) => match ServerRun::start((self.command)()) {
                    Ok(server) => self.server = Some(server),
                    Err(error) if self.last_server.is_none() => return Err(error),
                    Err(error) => {
                        self.guard.server_ended(self.alarm.now(), &error.to_string(), 0);
                        self.last_server = Some(LastServer::NotStarted(error));
                    }
                },
                (Action::Exit, _) => {
                    self.phase = Phase::Flushing { until: self.alarm.now() + PATIENCE }
                }
                (Action::Measure, Some(server)) => server.measure(),
                (Action::CloseInput, Some(server)) => server.close_input(),
                (Action::Stop, Some(server)) => server.stop(),
                // It has ended meanwhile.
                (Action::Measure | Action::CloseInput | Action::Stop, None) => {}
            }
        }
        Ok(())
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
        if !self.client.is_writing() && !self.guard.has_lines_for_client() {
            return Poll::Pending;
        }
        let now = self.alarm.now();
        ready!(self.client.poll_write(cx, &mut self.guard, now));
        while self.client.poll_write(cx, &mut self.guard, now).is_ready() {}
        if let (Phase::Flushing { until }, Some(_)) = (&mut self.phase, &self.stop) {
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
        if let Poll::Ready(cpu_time) = server.poll_cpu_time(cx) {
            self.guard.handle_cpu_time(self.alarm.now(), cpu_time);
            return Poll::Ready(());
        }
        let Some(report) = server.report() else {
            let bytes = ready!(server.poll_stderr(cx));
            self.guard.handle_stderr(self.alarm.now(), &bytes);
            return Poll::Ready(());
        };
        self.guard.server_ended(self.alarm.now(), &report.to_string(), server.unread());
        self.server = None;
        self.last_server = Some(match self.phase {
            Phase::Serving => LastServer::EndedEarly(report.into()),
            Phase::Leaving | Phase::Flushing { .. } => {
                LastServer::EndedAfterTheClient(report.into())
            }
        });
        Poll::Ready(())
    }

    fn watch_client(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.stop.take_if(|stop| stop.as_mut().poll(cx).is_ready()).is_some() {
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
