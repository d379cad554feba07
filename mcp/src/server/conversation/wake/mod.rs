//! Wakes an idle agent that has something to read or to answer.
//!
//! An idle agent never calls `wait`, so it does not see that it was asked. MCP has no way to start
//! a turn, but some clients have their own. The server uses that way to send the agent a *wake-up
//! line*, which names the sender and the tool to call. A turn costs tokens, so this happens only
//! with `--wake` or `--wake-command`.
//!
//! [`policy`] decides when a line may be sent, [`channel`] sends it, and [`WakeTask`] joins the
//! two.

mod channel;
mod policy;

use std::future::pending;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use unwedge_tokio::{Session, show_duration};

use self::channel::{NoChannel, WakeChannel};
use self::policy::{Decision, MAX_WAKE_UPS, WINDOW, WakePolicy};
use super::messaging::{LeftUnread, Messaging};
use super::status::{Status, StatusGuard, StatusItem};
use crate::server::caller::CallerWatch;
use crate::server::options::Options;

/// Wakes the agent of one conversation.
#[derive(Debug)]
pub struct WakeTask<'a> {
    options: &'a Options,
    session: &'a Session,
    messaging: &'a Messaging,
    status: &'a Status,
    callers: CallerWatch,
    /// Changes each time that the agent reads.
    reads: watch::Receiver<LeftUnread>,
    policy: WakePolicy,
    /// Shows in the status that the limit on wake-ups has been reached.
    suspended_status: Option<StatusGuard>,
    /// Shows in the status that the latest wake-up has failed.
    failed_status: Option<StatusGuard>,
}

/// What a [`WakeTask`] waits for.
#[derive(Debug)]
enum Event {
    /// The agent has read by calling `wait` or `ask`.
    Read(LeftUnread),
    /// More is known about the client, which may change the way to wake it.
    CallerChanged,
    /// Something is unread, such as `an ask from "bob"`, and the policy allows a wake-up.
    Unread {
        summary: String,
    },
    /// The agent has read this ask, and has gone idle without answering it.
    Unanswered {
        summary: String,
    },
    SessionClosed,
}

impl<'a> WakeTask<'a> {
    pub fn new(
        options: &'a Options,
        session: &'a Session,
        messaging: &'a Messaging,
        status: &'a Status,
        callers: CallerWatch,
    ) -> Self {
        Self {
            options,
            session,
            messaging,
            status,
            callers,
            reads: messaging.watch_reads(),
            policy: WakePolicy::new(Instant::now()),
            suspended_status: None,
            failed_status: None,
        }
    }

    /// Runs until the session closes. It returns at once if the user has not asked for wake-ups.
    pub async fn run(mut self) {
        while let Some(channel) = self.find_channel().await {
            match self.next_event().await {
                Event::Read(left) => self.policy.agent_has_read(Instant::now(), left),
                Event::CallerChanged => {}
                Event::Unread { summary } => self.wake(&channel, &summary).await,
                Event::Unanswered { summary } => self.remind(&channel, &summary).await,
                Event::SessionClosed => return,
            }
        }
    }

    /// Waits until there is a way to wake the client, and meanwhile shows why there is none.
    /// Returns `None` if the user has not asked for wake-ups.
    async fn find_channel(&mut self) -> Option<WakeChannel> {
        loop {
            let caller = self.callers.current().await;
            let reason = match WakeChannel::choose(&self.options.wake, &caller)? {
                Ok(channel) => return Some(channel),
                Err(reason) => reason,
            };

            if reason != NoChannel::ThreadNotYetKnown {
                tracing::warn!("--wake has no effect: this client {reason}");
            }
            let _status = self.show_problem(reason.to_string());
            self.callers.changed().await;
        }
    }

    async fn next_event(&mut self) -> Event {
        let unread = async {
            match self.policy.armed_from() {
                Some(armed_from) => sleep_until(armed_from).await,
                None => pending().await,
            }
            // The policy is armed, so a suspension is over, and the status stops showing it.
            self.suspended_status = None;
            self.messaging.next_unread(self.session).await
        };
        let unanswered = async {
            // `WakePolicy::count_reminder` requires room in the window.
            if let Some(full_until) = self.policy.window_full_until() {
                sleep_until(full_until).await;
            }
            self.messaging.next_unanswered(self.session).await
        };

        tokio::select! {
            biased;
            Ok(()) = self.reads.changed() => Event::Read(*self.reads.borrow_and_update()),
            () = self.callers.changed() => Event::CallerChanged,
            summary = unread => match summary {
                Some(summary) => Event::Unread { summary },
                None => Event::SessionClosed,
            },
            summary = unanswered => Event::Unanswered { summary },
        }
    }

    /// Tells the agent that something is unread, unless it has been woken too often.
    async fn wake(&mut self, channel: &WakeChannel, summary: &str) {
        if self.policy.request_wake_up(Instant::now()) == Decision::Suspend {
            self.report_suspension();
            return;
        }

        // The line has the tool's full name, since Claude Code would otherwise look for the message
        // with its own tools for messaging.
        let text =
            format!("{summary} is unread. Call its wait tool, mcp__unwedge__wait, to read it.");
        self.failed_status = None;
        if let Err(error) = channel.send(&text, self.options).await {
            tracing::warn!("cannot wake {}: {error}", self.session.me());
            let problem = "its last wake-up failed, so it may not wake";
            self.failed_status = Some(self.show_problem(problem.into()));
            self.policy.wake_up_failed(Instant::now());
        }
    }

    fn report_suspension(&mut self) {
        let reason =
            format!("waking stopped after {MAX_WAKE_UPS} wake-ups in {}", show_duration(WINDOW));
        self.suspended_status = Some(self.show_problem(format!("{reason}, so it will not wake")));
        tracing::warn!(
            "{reason}: {} will not wake until it has called `wait` by itself",
            self.session.me()
        );
    }

    /// Tells the agent that an ask which it has read still waits.
    async fn remind(&mut self, channel: &WakeChannel, summary: &str) {
        self.policy.count_reminder(Instant::now());
        let text = format!(
            "{summary} still waits for your answer. Call its reply tool, mcp__unwedge__reply."
        );
        if let Err(error) = channel.send(&text, self.options).await {
            tracing::warn!("cannot remind {}: {error}", self.session.me());
        }
    }

    fn show_problem(&self, reason: String) -> StatusGuard {
        self.status.show(StatusItem::WakeProblem(reason))
    }
}
