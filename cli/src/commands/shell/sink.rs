//! [`Sink`]: a stream or a file that takes a command's output, and our own lines.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, OnceLock, mpsc};

use tokio::sync::oneshot;

use unwedge_cli_common::stdio::write_unbuffered;

struct Write {
    file: Arc<OwnedFd>,
    bytes: Vec<u8>,
    first_error: Arc<OnceLock<io::Error>>,
    /// Dropping this tells that the write is over.
    _done: oneshot::Sender<()>,
}

impl Write {
    fn perform(self) {
        if let Err(error) = write_unbuffered(self.file.as_fd(), &self.bytes) {
            self.first_error.get_or_init(|| error);
        }
    }
}

/// A thread does the writing, so that we still see signals while a reader is slow.
pub(super) struct Sink {
    file: RefCell<Arc<OwnedFd>>,
    /// The thread starts with the first bytes, and not before the command does. A process that already has
    /// threads cannot fork its keeper, and the other way to start one takes about 2 ms more.
    ///
    /// If the command has used up this user's processes, this holds the error, and `write` does the writing.
    thread: OnceCell<io::Result<mpsc::Sender<Write>>>,
    first_error: Arc<OnceLock<io::Error>>,
    /// Whether the last byte that was written is no line feed.
    is_mid_line: Cell<bool>,
}

impl Sink {
    pub(super) fn new(stream: impl AsFd) -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self {
            file: RefCell::new(Arc::new(stream.as_fd().try_clone_to_owned()?)),
            thread: OnceCell::new(),
            first_error: Arc::default(),
            is_mid_line: Cell::new(false),
        }))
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
        match bytes.last() {
            Some(&last) => self.is_mid_line.set(last != b'\n'),
            None if self.thread.get().is_none() => return,
            None => {}
        }

        let (done, is_done) = oneshot::channel();
        let file = Arc::clone(&self.file.borrow());
        let write = Write { file, bytes, first_error: Arc::clone(&self.first_error), _done: done };
        match self.thread.get_or_init(start_thread) {
            Ok(thread) => thread.send(write).expect("the thread outlives its sender"),
            Err(_) => write.perform(),
        }
        is_done.await.expect_err("nothing is ever sent");
    }
}

fn start_thread() -> io::Result<mpsc::Sender<Write>> {
    let (sender, writes) = mpsc::channel::<Write>();
    std::thread::Builder::new().name("unwedge-output".into()).spawn(move || {
        for write in writes {
            write.perform();
        }
    })?;
    Ok(sender)
}
