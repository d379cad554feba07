//! The broker's log. A thread writes it, so that a slow disk or a full pipe never stalls a session.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::prelude::*;

/// Past this, `broker.log` becomes `broker.log.1`, in place of the one before.
const MAX_FILE: u64 = 512 << 10;
const MAX_LINE: usize = 4096;

enum Entry {
    Line(Vec<u8>),
    /// The writer drops this once all before it is written.
    End(#[expect(dead_code, reason = "only its drop matters")] mpsc::Sender<()>),
}

/// Holds lines back until it is started. Dropping it writes what is left, if that takes under 1 s.
pub struct BrokerLog {
    entries: SyncSender<Entry>,
    unstarted: Option<Receiver<Entry>>,
}

impl BrokerLog {
    pub fn install() -> Self {
        let (entries, queue) = mpsc::sync_channel(1024);
        let lines = tracing_subscriber::fmt::layer()
            .with_target(false)
            // Another crate in the build can turn colour on.
            .with_ansi(false)
            .with_writer(Arc::new(Inlet(entries.clone())));
        tracing_subscriber::registry().with(lines).with(super::ours(Level::INFO)).init();
        Self { entries, unstarted: Some(queue) }
    }

    /// Starts to write: to `broker.log` in `folder`, to stderr, or to both.
    pub fn start(&mut self, folder: Option<&Path>, to_stderr: bool) {
        let Some(queue) = self.unstarted.take() else { return };
        let mut file = folder.map(|folder| LogFile { path: folder.join("broker.log"), open: None });
        let write = move || {
            while let Ok(Entry::Line(line)) = queue.recv() {
                // There is nowhere left to report a failure to log.
                let _ = file.as_mut().map(|file| file.append(&line));
                let _ = to_stderr.then(|| io::stderr().write_all(&line));
            }
        };
        let _ = std::thread::Builder::new().name("unwedge-log".into()).spawn(write);
    }
}

impl Drop for BrokerLog {
    fn drop(&mut self) {
        self.start(None, true);
        let (end, ended) = mpsc::channel();
        let _ = self.entries.try_send(Entry::End(end));
        let _ = ended.recv_timeout(Duration::from_secs(1));
    }
}

/// Takes a whole line in each write, and drops it if the writer is behind.
struct Inlet(SyncSender<Entry>);

impl Write for &Inlet {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let kept = if line.len() > MAX_LINE {
            [&line[..MAX_LINE], b"...\n"].concat()
        } else {
            line.into()
        };
        let _ = self.0.try_send(Entry::Line(kept));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct LogFile {
    path: PathBuf,
    open: Option<File>,
}

impl LogFile {
    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let mut file = match self.open.take() {
            Some(file) => file,
            None => OpenOptions::new().append(true).create(true).mode(0o600).open(&self.path)?,
        };
        file.write_all(line)?;
        if file.metadata()?.len() > MAX_FILE {
            return fs::rename(&self.path, self.path.with_extension("log.1"));
        }
        self.open = Some(file);
        Ok(())
    }
}
