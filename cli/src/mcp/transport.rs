//! The stdio transport. It tells at once when the client has gone, where rmcp would wait 5 s.

use std::io;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{Empty, Stdout};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::asks::Asks;
use super::input::{self, Incoming, Input, Outgoing};

pub struct StdioTransport {
    inputs: mpsc::Receiver<Input>,
    output: AsyncRwTransport<RoleServer, Empty, Stdout>,
    hung_up: CancellationToken,
    asks: Arc<Asks>,
    /// It has a receiver for each write that is under way.
    pub writes: watch::Sender<()>,
}

impl StdioTransport {
    /// Cancels `hung_up` when stdin ends or stdout cannot be written.
    pub fn open(hung_up: CancellationToken, asks: Arc<Asks>) -> io::Result<Self> {
        let output = AsyncRwTransport::new(tokio::io::empty(), tokio::io::stdout());
        Ok(Self {
            inputs: input::from_stdin()?,
            output,
            hung_up,
            asks,
            writes: watch::Sender::new(()),
        })
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(&mut self, message: Outgoing) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let request =
            if let Outgoing::Response(it) = &message { Some(it.id.clone()) } else { None };
        let (sending, write) = (self.output.send(message), self.writes.subscribe());
        let (hung_up, asks) = (self.hung_up.clone(), self.asks.clone());
        async move {
            let _write = write;
            sending.await.inspect_err(|_| hung_up.cancel())?;
            request.inspect(|request| asks.result_written(request));
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<Incoming> {
        while let Some(input) = self.inputs.recv().await {
            match input {
                Ok(message) => return Some(message),
                // As a task, since this future may be dropped at any await.
                Err(answer) => drop(tokio::spawn(self.send(answer))),
            }
        }
        self.hung_up.cancel();
        None
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}
