//! Stderr for warnings. A thread writes it, so that a reader that has stalled cannot hold us up.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How much may wait for the reader, before further warnings are dropped.
const MAX_UNWRITTEN: usize = 4 << 20;

/// Takes a whole warning in each write.
#[derive(Default)]
pub struct Warnings {
    /// Started on first use, as most commands never warn.
    thread: Option<Writer>,
    unwritten: usize,
    dropped: usize,
}

struct Writer {
    lines: Sender<Vec<u8>>,
    /// The length of each line that is done.
    written: Receiver<usize>,
}

impl Writer {
    fn start() -> io::Result<Self> {
        let ((lines, queue), (done, written)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        std::thread::Builder::new().name("unwedge-log".into()).spawn(move || {
            queue.iter().try_for_each(|line| {
                // There is nowhere left to report a failure to warn.
                let _ = io::stderr().write_all(&line);
                done.send(line.len())
            })
        })?;
        Ok(Self { lines, written })
    }

    /// Waits for a line while stderr has room, which keeps it ahead of later output and of the exit.
    fn await_line(&self) -> Option<usize> {
        let has_room = || {
            poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&Timespec::default()))
                != Ok(0)
        };
        // A file always has room, even on a disk that hangs.
        let mut turns = (0..100).take_while(|&turn| turn == 0 || has_room());
        turns.find_map(|_| self.written.recv_timeout(Duration::from_millis(50)).ok())
    }
}

impl Write for Warnings {
    fn write(&mut self, warning: &[u8]) -> io::Result<usize> {
        let writer = match &mut self.thread {
            Some(writer) => writer,
            none => none.insert(Writer::start()?),
        };
        self.unwritten -= writer.written.try_iter().sum::<usize>();
        if self.unwritten >= MAX_UNWRITTEN {
            self.dropped += 1;
            return Ok(warning.len());
        }
        let mut line = match std::mem::take(&mut self.dropped) {
            0 => Vec::new(),
            count => {
                format!("unwedge: warning: stderr was not read; {count} warnings are lost\n").into()
            }
        };
        line.extend(warning);
        let stalled = self.unwritten > 0;
        self.unwritten += line.len();
        writer.lines.send(line).map_err(io::Error::other)?;
        if !stalled {
            self.unwritten -= writer.await_line().unwrap_or(0);
        }
        Ok(warning.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
