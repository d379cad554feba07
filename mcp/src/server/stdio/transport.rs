//! The transport through which rmcp receives and sends messages.
//!
//! rmcp knows nothing of batches, so their messages are passed to it one by one, and their answers
//! are gathered here. The transport also tells the conversations when a result has been written,
//! since only then may the messages in that result be acknowledged to the broker.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::sync::Arc;

use rmcp::model::{ClientNotification, RequestId};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use unwedge_cli_common::departure;
use unwedge_protocol::frame::encode;

use super::batches::{Batches, Member};
use super::output::Output;
use super::parse::{Input, Parsed};
use super::{Incoming, Outgoing, input};
use crate::server::conversation::Conversations;

pub struct StdioTransport {
    inputs: mpsc::Receiver<Input>,
    /// The messages of a batch that rmcp has not received yet.
    unreceived: VecDeque<Incoming>,
    batches: Batches<Outgoing>,
    output: Output,
    /// The writes that are under way.
    writes: TaskTracker,
    conversations: Arc<Conversations>,
    hung_up: CancellationToken,
    is_watching_parent: bool,
}

impl StdioTransport {
    /// Starts to read stdin. The transport cancels `hung_up` when stdin ends, when stdout cannot be
    /// written, or when the client's process has died.
    pub fn open(hung_up: CancellationToken, conversations: Arc<Conversations>) -> io::Result<Self> {
        hang_up_after(departure::stdout_closed(), hung_up.clone());
        Ok(Self {
            inputs: input::read_stdin()?,
            unreceived: VecDeque::new(),
            batches: Batches::new(),
            output: Output::to_stdout()?,
            writes: TaskTracker::new(),
            conversations,
            hung_up,
            is_watching_parent: false,
        })
    }

    /// Tracks the writes that are under way, also once rmcp owns the transport.
    pub fn writes(&self) -> TaskTracker {
        self.writes.clone()
    }

    /// The next message for rmcp, or `None` at the end of stdin.
    async fn next_message(&mut self) -> Option<Incoming> {
        loop {
            if let Some(message) = self.unreceived.pop_front() {
                return Some(message);
            }
            // A client that writes and does not read is held back here, or its answers would pile
            // up. Once it has closed stdin, the pipe holds little more, and its end must be seen.
            tokio::select! {
                biased;
                () = self.output.wait_for_room() => {}
                () = departure::stdin_closed() => {}
            }
            let input = self.inputs.recv().await?;
            self.watch_parent();

            match input {
                Input::Single(Ok(message)) => return Some(message),
                Input::Single(Err(refusal)) => {
                    // The write is an async task of its own, since rmcp may drop this future at any
                    // await. Nobody needs its result, as a write that fails cancels `hung_up`.
                    tokio::spawn(self.write(encode(&refusal.into_message()), Vec::new()));
                }
                Input::Batch(messages) => self.open_batch(messages),
            }
        }
    }

    /// Takes the death of the parent process as the client's hang-up from now on. This waits for
    /// the first input, because the first parent may be a wrapper that only starts the server and
    /// exits. Such a wrapper is gone by the time that the client writes.
    fn watch_parent(&mut self) {
        if !self.is_watching_parent {
            self.is_watching_parent = true;
            hang_up_after(departure::client_parent_exited(), self.hung_up.clone());
        }
    }

    fn open_batch(&mut self, messages: Vec<Parsed>) {
        let mut members = Vec::new();
        let mut ids = HashSet::new();
        for message in messages {
            match message {
                // rmcp would answer only one of two requests with the same id.
                Ok(Incoming::Request(request)) if ids.contains(&request.id) => {
                    let error = ErrorData::invalid_request("the batch has this id twice", None);
                    members.push(Member::refused(Outgoing::error(error, Some(request.id))));
                }
                Ok(Incoming::Request(request)) => {
                    ids.insert(request.id.clone());
                    members.push(Member::unanswered(request.id.clone()));
                    self.unreceived.push_back(Incoming::Request(request));
                }
                Ok(needs_no_answer) => self.unreceived.push_back(needs_no_answer),
                Err(refusal) => members.push(Member::refused(refusal.into_message())),
            }
        }
        self.batches.add(members);
        self.write_complete_batches();
    }

    /// Queues `message`, and returns the future of its write. An answer to a request of a batch is
    /// kept until that batch is complete, and gives `None`.
    fn write_or_keep_for_batch(
        &mut self,
        message: Outgoing,
    ) -> Option<impl Future<Output = io::Result<()>> + use<>> {
        let Some(request) = answered_request(&message) else {
            return Some(self.write(encode(&message), Vec::new()));
        };
        if let Some(answer) = self.batches.keep_or_return(&request, message) {
            return Some(self.write(encode(&answer), vec![request]));
        }
        self.write_complete_batches();
        None
    }

    fn write_complete_batches(&mut self) {
        for answers in self.batches.take_complete() {
            let requests = answers.iter().filter_map(answered_request).collect();
            tokio::spawn(self.write(encode(&answers), requests));
        }
    }

    /// Queues `line`, which has the results of `requests`. The future completes when it is written.
    fn write(
        &self,
        line: String,
        requests: Vec<RequestId>,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let written = self.output.write(line);
        for id in &requests {
            self.conversations.visit_all(|conversation| conversation.messaging.result_sent(id));
        }

        let conversations = self.conversations.clone();
        let hung_up = self.hung_up.clone();
        self.writes.track_future(async move {
            if let Err(error) = written.await {
                hung_up.cancel();
                return Err(error);
            }
            for id in &requests {
                conversations.visit_all(|conversation| conversation.messaging.result_written(id));
            }
            Ok(())
        })
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(&mut self, message: Outgoing) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let written = self.write_or_keep_for_batch(message);
        async {
            match written {
                Some(written) => written.await,
                // The answer goes out with its batch.
                None => Ok(()),
            }
        }
    }

    async fn receive(&mut self) -> Option<Incoming> {
        let Some(message) = self.next_message().await else {
            self.hung_up.cancel();
            return None;
        };

        // rmcp sends no answer to a cancelled request, so its batch must not wait for one.
        if let Some(request) = cancelled_request(&message) {
            self.batches.cancel(request);
            self.write_complete_batches();
        }
        Some(message)
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writes.close();
        self.writes.wait().await;
        Ok(())
    }
}

fn hang_up_after(event: impl Future<Output = ()> + Send + 'static, hung_up: CancellationToken) {
    tokio::spawn(async move {
        event.await;
        hung_up.cancel();
    });
}

/// The request that `message` answers, if it is an answer.
fn answered_request(message: &Outgoing) -> Option<RequestId> {
    match message {
        Outgoing::Response(response) => Some(response.id.clone()),
        Outgoing::Error(error) => error.id.clone(),
        _ => None,
    }
}

/// The request that `message` cancels, if it is a cancel.
fn cancelled_request(message: &Incoming) -> Option<&RequestId> {
    let Incoming::Notification(envelope) = message else { return None };
    match &envelope.notification {
        ClientNotification::CancelledNotification(cancel) => cancel.params.request_id.as_ref(),
        _ => None,
    }
}
