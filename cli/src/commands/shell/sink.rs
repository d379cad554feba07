//! [`Sink`]: a stream or a file that takes a command's output, and our own lines.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, OnceLock, mpsc};

use tokio::sync::oneshot;

use crate::output::write_unbuffered;

struct Write {
    file: Arc<OwnedFd>,
    bytes: Vec<u8>,
    /// Dropping this tells that the write is over.
    _done: oneshot::Sender<()>,
}

/// A thread does the writing, so that we still see signals while a reader is slow.
pub(super) struct Sink {
    file: RefCell<Arc<OwnedFd>>,
    writes: mpsc::Sender<Write>,
    first_error: Arc<OnceLock<io::Error>>,
    /// Whether the last byte that was written is no line feed.
    is_mid_line: Cell<bool>,
}

impl Sink {
    /// The thread starts now, as the command may use up all that this user can start.
    pub(super) fn new(stream: impl AsFd) -> io::Result<Rc<Self>> {
        let file = RefCell::new(Arc::new(stream.as_fd().try_clone_to_owned()?));
        let (writes, queue) = mpsc::channel::<Write>();
        let first_error = Arc::new(OnceLock::new());
        let errors = Arc::clone(&first_error);
        std::thread::Builder::new().name("unwedge-output".into()).spawn(move || {
            for write in queue {
                if let Err(error) = write_unbuffered(write.file.as_fd(), &write.bytes) {
                    errors.get_or_init(|| error);
                }
            }
        })?;
        Ok(Rc::new(Self { file, writes, first_error, is_mid_line: Cell::new(false) }))
    }

    /// Closes the present file, and has all later writes go to another.
    pub(super) fn redirect(&self, file: &Arc<OwnedFd>) {
        self.file.replace(Arc::clone(file));
        self.is_mid_line.set(false);
    }

    pub(super) fn first_error(&self) -> Option<&io::Error> {
        self.first_error.get()
    }

    /// Writes `unwedge: TEXT` on a line of its own.
    pub(super) async fn say(&self, text: &str) {
        let line_feed = if self.is_mid_line.get() { "\n" } else { "" };
        self.write(format!("{line_feed}unwedge: {text}\n").into()).await;
    }

    /// Completes once these bytes and all earlier ones are written. They are written even if this future is
    /// dropped after its first poll.
    pub(super) async fn write(&self, bytes: Vec<u8>) {
        if let Some(&last) = bytes.last() {
            self.is_mid_line.set(last != b'\n');
        }
        let (done, is_done) = oneshot::channel();
        let write = Write { file: Arc::clone(&self.file.borrow()), bytes, _done: done };
        self.writes.send(write).expect("the thread outlives its sender");
        is_done.await.expect_err("nothing is ever sent");
    }
}
