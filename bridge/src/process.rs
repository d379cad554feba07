//! [`Process`]: a child that the host talks to while it runs.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use serde_json::Value;
use tokio::sync::Mutex;
use unwedge_tokio::{Chunks, Command, PipedStdin, PipedStdout, Report, Running, WriteError};

use crate::error::{Error, Result};
use crate::receipt::Receipt;
use crate::{READ_SIZE, answer};

/// The longest line that is read whole from a piped child. It bounds our memory.
const MAX_LINE_MIB: usize = 64;

/// Each read keeps its reader locked until the host has settled its receipt. So reads take turns, and
/// what is put back goes to the next.
pub struct Process {
    pub running: Running,
    output: Arc<Mutex<Chunks>>,
    pipes: Option<Pipes>,
}

struct Pipes {
    stdin: Arc<Mutex<PipedStdin>>,
    stdout: Arc<Mutex<BufferedPipe>>,
}

struct BufferedPipe {
    pipe: PipedStdout,
    unread: VecDeque<u8>,
}

impl Process {
    pub fn spawn(command: Command) -> Result<Self> {
        Ok(Self::new(command.spawn()?, None))
    }

    pub fn spawn_piped(command: Command) -> Result<Self> {
        let (running, stdin, pipe) = command.spawn_piped()?;
        let stdout = BufferedPipe { pipe, unread: VecDeque::new() };
        let pipes =
            Pipes { stdin: Arc::new(Mutex::new(stdin)), stdout: Arc::new(Mutex::new(stdout)) };
        Ok(Self::new(running, Some(pipes)))
    }

    fn new(running: Running, pipes: Option<Pipes>) -> Self {
        Self { output: Arc::new(Mutex::new(running.chunks())), running, pipes }
    }

    /// A piped child is taken for a server, which first gets the chance to exit at the end of its stdin.
    pub async fn close(&self) -> Report {
        match self.pipes {
            Some(_) => self.running.shutdown().await,
            None => self.running.cancel().await,
        }
    }

    /// A write that has begun goes on even if it is given up, since half a message would spoil the next.
    pub async fn write(&self, bytes: Vec<u8>) -> Result<()> {
        let Some(pipes) = &self.pipes else { return Ok(self.running.write(bytes)?) };
        let mut stdin = Arc::clone(&pipes.stdin).lock_owned().await;
        let writing = tokio::task::spawn_local(async move { stdin.write_all(&bytes).await });
        match writing.await {
            Ok(Ok(())) => Ok(()),
            // A pipe fails only if one of its ends has been closed.
            _ => Err(WriteError::Closed.into()),
        }
    }

    pub async fn close_stdin(&self) {
        if let Some(pipes) = &self.pipes {
            // The lock is fair, so the earlier writes come first.
            drop(pipes.stdin.lock().await);
        }
        self.running.close_stdin();
    }

    /// Has `read` read from a copy of the reader, which replaces the reader once the host has the result.
    pub async fn read_output(
        &self,
        read: impl AsyncFnOnce(&mut Chunks) -> Result<Value>,
    ) -> Result<(Value, Receipt)> {
        let mut reader = Arc::clone(&self.output).lock_owned().await;
        let mut advanced = reader.clone();
        let result = read(&mut advanced).await?;
        Ok((result, Receipt::on_ack(move || *reader = advanced)))
    }

    /// Reads some bytes of a piped child's stdout, or else a whole line. At its end there are none.
    pub async fn read_pipe(&self, whole_line: bool) -> Result<(Value, Receipt)> {
        let Some(pipes) = &self.pipes else {
            return Err(Error::Invalid("the child was not spawned with pipes".into()));
        };
        let mut stdout = Arc::clone(&pipes.stdout).lock_owned().await;
        let count = if whole_line { stdout.fill_line().await? } else { stdout.fill_some().await? };
        let result = answer::bytes(&stdout.unread.make_contiguous()[..count]);
        Ok((result, Receipt::on_ack(move || drop(stdout.unread.drain(..count)))))
    }
}

impl BufferedPipe {
    /// Waits for any unread bytes, and returns their number.
    async fn fill_some(&mut self) -> Result<usize> {
        if self.unread.is_empty() {
            self.read_more().await?;
        }
        Ok(self.unread.len())
    }

    /// Waits for an unread line, and returns its length. The last line may lack its end.
    async fn fill_line(&mut self) -> Result<usize> {
        let mut searched = 0;
        loop {
            if let Some(offset) = self.unread.range(searched..).position(|&byte| byte == b'\n') {
                return Ok(searched + offset + 1);
            }
            searched = self.unread.len();
            if searched > MAX_LINE_MIB << 20 {
                return Err(Error::LongLine(MAX_LINE_MIB));
            }
            if self.read_more().await? == 0 {
                return Ok(searched);
            }
        }
    }

    async fn read_more(&mut self) -> Result<usize> {
        let mut buffer = vec![0; READ_SIZE];
        let count = self.pipe.read(&mut buffer).await.map_err(Error::Pipe)?;
        self.unread.extend(&buffer[..count]);
        Ok(count)
    }
}
