//! Formats `tracing` events for the queue in [`stderr`], and keeps the broker's log file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use unwedge_adapter::internal::{FileId, private_file};

use super::stderr::{self, WARNING_PREFIX};

/// Past this size, `broker.log` is renamed to `broker.log.1`, which replaces the previous one. So
/// the log takes about 1 MiB at most.
const MAX_FILE_BYTES: u64 = 512 << 10;

/// A longer line of the broker's is cut, as it may quote a client at any length. The value is a
/// generous guess.
const MAX_BROKER_LINE_BYTES: usize = 4096;

/// Which events are shown, and how.
#[derive(Clone, Copy, Debug)]
pub enum LogStyle {
    /// Only warnings, as `unwedge: warning: …`.
    Command,
    /// Also `INFO` events, each with its time and level.
    Broker,
}

/// Sends the events of our own crates to the queue from now on.
pub fn install(style: LogStyle) {
    // Colour is turned off explicitly, since another crate in the build can enable that feature.
    let formatter = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_target(false)
        .with_writer(move || EventWriter { style });
    let formatter = match style {
        LogStyle::Command => formatter.without_time().with_level(false).boxed(),
        LogStyle::Broker => formatter.boxed(),
    };

    let level = match style {
        LogStyle::Command => Level::WARN,
        LogStyle::Broker => Level::INFO,
    };
    // A target is matched by its start, so this covers `unwedge_mcp` and the rest.
    let our_crates = Targets::new().with_target("unwedge", level);

    tracing_subscriber::registry().with(formatter).with(our_crates).init();
}

/// Queues formatted events. The formatter passes one whole event to each `write`.
struct EventWriter {
    style: LogStyle,
}

impl Write for EventWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        match self.style {
            LogStyle::Command => stderr::write([WARNING_PREFIX.as_bytes(), event].concat()),
            LogStyle::Broker if event.len() > MAX_BROKER_LINE_BYTES => {
                stderr::queue_log_line(&[&event[..MAX_BROKER_LINE_BYTES], b"...\n"].concat());
            }
            LogStyle::Broker => stderr::queue_log_line(event),
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The broker's log file, which is created again if it is deleted.
pub struct LogFile {
    path: PathBuf,
    /// `None` before the first write, after a failed one, and after a rotation.
    file: Option<File>,
}

impl LogFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }

    pub(super) fn append(&mut self, text: &[u8]) -> io::Result<()> {
        let mut file = match self.file.take() {
            Some(file) if FileId::of(&file) == FileId::at(&self.path) => file,
            _ => private_file().append(true).open(&self.path)?,
        };
        file.write_all(text)?;

        if file.metadata()?.len() > MAX_FILE_BYTES {
            fs::rename(&self.path, self.path.with_extension("log.1"))?;
        } else {
            self.file = Some(file);
        }
        Ok(())
    }
}
