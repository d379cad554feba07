//! Writes lines to stdout from a thread: whole, and in the order in which they were given.

use std::io::{self, Write};
use std::sync::mpsc;

use tokio::sync::oneshot;

type Queued = (String, oneshot::Sender<io::Result<()>>);

#[derive(Debug)]
pub struct Output(mpsc::Sender<Queued>);

impl Output {
    pub fn to_stdout() -> io::Result<Self> {
        let (sender, lines) = mpsc::channel::<Queued>();
        std::thread::Builder::new().name("unwedge-stdout".into()).spawn(move || {
            for (line, done) in lines {
                let _ = done.send(io::stdout().write_all(line.as_bytes()));
            }
        })?;
        Ok(Self(sender))
    }

    /// Queues the line at once. The future tells when it has been written.
    pub fn write(&self, line: String) -> impl Future<Output = io::Result<()>> + use<> {
        let (done, written) = oneshot::channel();
        let _ = self.0.send((line + "\n", done));
        async { written.await.map_err(io::Error::other)? }
    }
}
