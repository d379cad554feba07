//! The one async task that moves bytes between the client, the guard's state machine and the server.
//!
//! It works in rounds. Each round carries out the guard's actions, and polls four streams: our stdin
//! and stdout, and the server's. Only then does it look at the timer, so that a response that it can
//! read in that round is not timed out. Each `poll_*` step here is ready if it has made progress. The
//! async task sleeps after a round in which no step has.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::ReadBuf;
use unwedge_core::Instant;
use unwedge_tokio::Command;

use super::client::Client;
use super::server::{Server, StartError};
use super::timer::Timer;
use super::{LastServer, Options};
use crate::guard::{Action, Guard};

/// After the last server has ended, the guard exits without writing its remaining lines if the client
/// reads nothing for this long. It is a guess at when a client has stopped reading for good.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// After this many rounds the relay yields, so that other async tasks, such as the one that drives the
/// server's run, get a turn. The number is a guess.
const MAX_ROUNDS: usize = 16;
/// As much as a pipe usually holds, so that one read can empty it.
const READ_BUFFER_SIZE: usize = 64 << 10;

/// A future that completes when the guard is told to stop, as by a signal.
type StopSignal<'a> = Pin<&'a mut dyn Future<Output = ()>>;

pub struct Relay<'a> {
    guard: Guard,
    phase: Phase,
    client: Client,
    server: Option<Server>,
    /// How the most recent server ended. `None` until the first one has.
    last_server: Option<LastServer>,
    /// `None` once it has completed.
    stop_signal: Option<StopSignal<'a>>,
    timer: Timer,
    read_buffer: Box<[u8]>,
    build_command: &'a dyn Fn() -> Command,
    write_stderr: fn(&[u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Serving,
    /// The client has left, or the stop signal has come. The server may still be running.
    ShuttingDown,
    /// The last server has ended. The remaining lines are written to the client, until the deadline.
    Flushing {
        deadline: Instant,
    },
}

impl<'a> Relay<'a> {
    pub fn new(options: Options<'a>, client: Client, stop_signal: StopSignal<'a>) -> Self {
        let timer = Timer::new();
        let config = options.config_for(&client);
        Self {
            guard: Guard::new(timer.now(), config, options.secrets),
            phase: Phase::Serving,
            client,
            server: None,
            last_server: None,
            stop_signal: Some(stop_signal),
            timer,
            read_buffer: vec![0; READ_BUFFER_SIZE].into(),
            build_command: options.command,
            write_stderr: options.write_stderr,
        }
    }

    /// Is ready when the guard is to exit. It fails only if the first server cannot be started.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<LastServer, StartError>> {
        for round in 1..=MAX_ROUNDS {
            self.perform_actions()?;

            let mut made_progress = self.poll_streams(cx).is_ready();
            // The server's end, its stderr and a shutdown are rare, and polling for them in each round
            // would be a good part of the cost of a request. So that waits until we sleep or yield.
            if !made_progress || round == MAX_ROUNDS {
                made_progress |= self.poll_server_events(cx).is_ready();
                made_progress |= self.poll_shutdown(cx).is_ready();
            }
            if let Some(bytes) = self.guard.poll_log() {
                (self.write_stderr)(&bytes);
            }

            if let Phase::Flushing { deadline } = self.phase {
                // If the guard had another line, this round would have taken it, which is progress.
                let is_flushed = !made_progress && !self.client.is_writing();
                if is_flushed || self.timer.now() >= deadline {
                    // `Guard::new` asks for a server at once, and `Action::Exit` follows its end.
                    let last_server = self.last_server.take().expect("a server has ended");
                    return Poll::Ready(Ok(last_server));
                }
                made_progress |= self.timer.poll_until(cx, deadline).is_ready();
            } else {
                made_progress |= self.poll_guard_timeout(cx).is_ready();
            }

            if !made_progress {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn perform_actions(&mut self) -> Result<(), StartError> {
        while let Some(action) = self.guard.poll_action() {
            match (action, &mut self.server) {
                (Action::Start, _) => self.start_server()?,
                (Action::Exit, _) => {
                    self.phase = Phase::Flushing { deadline: self.timer.now() + FLUSH_TIMEOUT };
                }
                (Action::Measure, Some(server)) => server.start_measurement(),
                (Action::CloseInput, Some(server)) => server.close_stdin(),
                (Action::Stop, Some(server)) => server.stop(),
                // The server has ended since the guard asked for this.
                (Action::Measure | Action::CloseInput | Action::Stop, None) => {}
            }
        }
        Ok(())
    }

    /// Starts a server. If a restart fails, the guard handles that like a crash.
    fn start_server(&mut self) -> Result<(), StartError> {
        let is_first_start = self.last_server.is_none();
        match Server::start((self.build_command)()) {
            Ok(server) => self.server = Some(server),
            Err(error) if is_first_start => return Err(error),
            Err(error) => {
                let unread_bytes = 0;
                self.guard.server_ended(self.timer.now(), &error.to_string(), unread_bytes);
                self.last_server = Some(LastServer::NotStarted(error));
            }
        }
        Ok(())
    }

    /// Polls each of the four streams. Each read is followed by the write that passes it on.
    fn poll_streams(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut made_progress = self.poll_read_server(cx).is_ready();
        made_progress |= self.poll_write_client(cx).is_ready();
        made_progress |= self.poll_read_client(cx).is_ready();
        made_progress |= self.poll_write_server(cx).is_ready();
        if made_progress { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_read_server(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(server) = &mut self.server else { return Poll::Pending };
        // What a finished server has left is bounded, and is read even while the client lags behind,
        // since the next server cannot start before that.
        if !self.guard.wants_server_output() && !server.is_finished() {
            return Poll::Pending;
        }

        let mut buffer = ReadBuf::new(&mut self.read_buffer);
        ready!(server.poll_read(cx, &mut buffer));
        match buffer.filled() {
            [] => self.guard.server_closed(self.timer.now()),
            bytes => self.guard.handle_server(self.timer.now(), bytes),
        }
        Poll::Ready(())
    }

    fn poll_write_client(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // Most rounds have nothing to write, and need not read the clock.
        if !self.client.is_writing() && !self.guard.has_lines_for_client() {
            return Poll::Pending;
        }
        let now = self.timer.now();
        // One step is progress. After that, write as much more as the client takes.
        ready!(self.client.poll_write_step(cx, &mut self.guard, now));
        while self.client.poll_write_step(cx, &mut self.guard, now).is_ready() {}

        // A client that keeps reading gets all of the remaining lines, unless we were told to stop.
        let was_told_to_stop = self.stop_signal.is_none();
        if let Phase::Flushing { deadline } = &mut self.phase
            && !was_told_to_stop
        {
            *deadline = self.timer.now() + FLUSH_TIMEOUT;
        }
        Poll::Ready(())
    }

    fn poll_read_client(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.phase != Phase::Serving {
            return Poll::Pending;
        }
        // Back-pressure must not hide the end of stdin. Once the client has hung up, at most one
        // pipe's worth of bytes is left, so it is safe to read on.
        if !self.guard.wants_client_input() {
            ready!(self.client.poll_stdin_hangup(cx));
        }

        let mut buffer = ReadBuf::new(&mut self.read_buffer);
        ready!(self.client.poll_read(cx, &mut buffer));
        // At the end of stdin there are no bytes. `poll_shutdown` then tells the guard of that end.
        self.guard.handle_client(self.timer.now(), buffer.filled());
        Poll::Ready(())
    }

    fn poll_write_server(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(server) = &mut self.server else { return Poll::Pending };
        let mut progress = Poll::Pending;
        while let Some(bytes) = self.guard.to_server()
            && let Poll::Ready(count) = server.poll_write(cx, bytes)
        {
            self.guard.wrote_to_server(self.timer.now(), count);
            progress = Poll::Ready(());
        }
        progress
    }

    /// Passes one event to the guard: a measurement of CPU time, the server's end, or its stderr.
    fn poll_server_events(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(server) = &mut self.server else { return Poll::Pending };

        if let Poll::Ready(cpu_time) = server.poll_cpu_time(cx) {
            self.guard.handle_cpu_time(self.timer.now(), cpu_time);
        } else if let Some(report) = server.report() {
            if report.diagnosis().has_cause() {
                self.guard.set_diagnosis(report.diagnosis().to_string());
            }
            self.guard.server_ended(self.timer.now(), &report.to_string(), server.unread_bytes());
            self.server = None;
            self.last_server = Some(if self.phase == Phase::Serving {
                LastServer::EndedWhileServing(Box::new(report))
            } else {
                LastServer::EndedDuringShutdown(Box::new(report))
            });
        } else {
            let bytes = ready!(server.poll_stderr(cx));
            self.guard.handle_stderr(self.timer.now(), &bytes);
        }
        Poll::Ready(())
    }

    /// Tells the guard if the stop signal has come, or if the client has gone.
    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(stop_signal) = &mut self.stop_signal
            && stop_signal.as_mut().poll(cx).is_ready()
        {
            self.stop_signal = None;
            self.guard.stop(self.timer.now());
        } else if self.phase == Phase::Serving && self.client.poll_gone(cx).is_ready() {
            self.guard.client_closed(self.timer.now());
        } else {
            return Poll::Pending;
        }

        if self.phase == Phase::Serving {
            self.phase = Phase::ShuttingDown;
        }
        Poll::Ready(())
    }

    fn poll_guard_timeout(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // The timer is ready only once for each deadline, and has been if a diagnosis is under way.
        if !self.server.as_ref().is_some_and(Server::is_diagnosing) {
            let Some(deadline) = self.guard.poll_timeout() else { return Poll::Pending };
            ready!(self.timer.poll_until(cx, deadline));
        }

        let now = self.timer.now();
        if let Some(server) = &mut self.server {
            if self.guard.has_overdue_request(now) {
                // The streams go on meanwhile, so the response may yet come and spare the request.
                let diagnosis = ready!(server.poll_diagnosis(cx));
                if diagnosis.has_cause() {
                    self.guard.set_diagnosis(diagnosis.to_string());
                }
            } else {
                server.abandon_diagnosis();
            }
        }
        self.guard.handle_timeout(now);
        Poll::Ready(())
    }
}
