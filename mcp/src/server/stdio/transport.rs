//! The stdio transport. It tells at once when the client has gone, where rmcp would wait 5 s.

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

use super::batches::{Batches, Member};
use super::input::{self, Incoming, Input, Line, Outgoing};
use super::output::Output;
use crate::json::encode;
use crate::server::conversation::Conversations;

pub struct StdioTransport {
    lines: mpsc::Receiver<Line>,
    /// The rest of a batch.
    ready: VecDeque<Incoming>,
    batches: Batches<Outgoing>,
    has_heard: bool,
    output: Output,
    hung_up: CancellationToken,
    conversations: Arc<Conversations>,
    /// The writes that are under way.
    pub writes: TaskTracker,
}

impl StdioTransport {
    /// Cancels `hung_up` when stdin ends, stdout cannot be written, or the client has died.
    pub fn open(hung_up: CancellationToken, conversations: Arc<Conversations>) -> io::Result<Self> {
        let (ready, batches, has_heard, writes) = Default::default();
        hang_up_after(departure::of_the_reader(), hung_up.clone());
        let (lines, output) = (input::from_stdin()?, Output::to_stdout()?);
        Ok(Self { lines, ready, batches, has_heard, output, hung_up, conversations, writes })
    }

    /// Writes a line with these results.
    fn write(
        &self,
        line: String,
        results: Vec<RequestId>,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let (written, hung_up, all) =
            (self.output.write(line), self.hung_up.clone(), self.conversations.clone());
        results.iter().for_each(|id| all.each(|it| it.asks.result_sent(id)));
        self.writes.track_future(async move {
            written.await.inspect_err(|_| hung_up.cancel())?;
            results.iter().for_each(|id| all.each(|it| it.asks.result_written(id)));
            Ok(())
        })
    }

    fn write_complete_batches(&mut self) {
        for answers in self.batches.complete() {
            tokio::spawn(
                self.write(encode(&answers), answers.iter().filter_map(answered).collect()),
            );
        }
    }

    fn open_batch(&mut self, inputs: Vec<Input>) {
        let (mut members, mut ids) = (Vec::new(), HashSet::new());
        for input in inputs {
            let refusal = match input {
                // rmcp would answer only one of the two.
                Ok(Incoming::Request(it)) if !ids.insert(it.id.clone()) => Outgoing::error(
                    ErrorData::invalid_request("the batch has this id twice", None),
                    Some(it.id),
                ),
                Ok(message) => {
                    if let Incoming::Request(it) = &message {
                        members.push(Member { request: Some(it.id.clone()), answer: None });
                    }
                    self.ready.push_back(message);
                    continue;
                }
                Err(refusal) => refusal,
            };
            members.push(Member { request: None, answer: Some(refusal) });
        }
        self.batches.open(members);
        self.write_complete_batches();
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(&mut self, message: Outgoing) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let request = answered(&message);
        let alone = match &request {
            Some(request) => self.batches.answer(request, message),
            None => Some(message),
        };
        self.write_complete_batches();
        let written = alone.map(|message| self.write(encode(&message), Vec::from_iter(request)));
        async { if let Some(written) = written { written.await } else { Ok(()) } }
    }

    async fn receive(&mut self) -> Option<Incoming> {
        let message = loop {
            if let Some(message) = self.ready.pop_front() {
                break message;
            }
            let Some(line) = self.lines.recv().await else {
                self.hung_up.cancel();
                return None;
            };
            // A wrapper that only starts us has exited before the client writes.
            if !std::mem::replace(&mut self.has_heard, true) {
                hang_up_after(departure::of_the_parent(), self.hung_up.clone());
            }
            match line {
                Line::One(Ok(message)) => break message,
                // As a task, since this future may be dropped at any await.
                Line::One(Err(refusal)) => {
                    drop(tokio::spawn(self.write(encode(&refusal), Vec::new())))
                }
                Line::Batch(inputs) => self.open_batch(inputs),
            }
        };
        if let Incoming::Notification(it) = &message
            && let ClientNotification::CancelledNotification(cancel) = &it.notification
            && let Some(request) = &cancel.params.request_id
        {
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

fn hang_up_after(gone: impl Future<Output = ()> + Send + 'static, hung_up: CancellationToken) {
    tokio::spawn(async move {
        gone.await;
        hung_up.cancel();
    });
}

/// The request that a message answers.
fn answered(message: &Outgoing) -> Option<RequestId> {
    match message {
        Outgoing::Response(it) => Some(it.id.clone()),
        Outgoing::Error(it) => it.id.clone(),
        _ => None,
    }
}
