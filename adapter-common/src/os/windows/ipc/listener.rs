//! The named pipe at which a broker accepts its clients. Each client takes an instance of that pipe for itself.

use std::io;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};

use super::socket::check_owner;
use crate::os::ipc::Stream;
use crate::os::sys::{self, Access, Pipe};

/// How many clients can connect before the broker has accepted any. Further ones try again.
const BACKLOG: usize = 16;

/// A pipe is no file, so nobody can delete it.
#[derive(Debug)]
pub(crate) struct SocketFile;

impl SocketFile {
    pub(crate) fn exists(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(crate) struct Listener<R> {
    name: PathBuf,
    /// The instances that no client has been accepted on, the oldest first.
    waiting: Vec<Pipe>,
    runtime: PhantomData<R>,
}

impl<R> Listener<R> {
    /// It does not insist on making the first instance, since the clients of a dead broker keep its pipe in
    /// existence for as long as they have it open.
    pub(crate) fn bind(name: &Path) -> io::Result<(Self, SocketFile)> {
        let mut listener = Self { name: name.into(), waiting: Vec::new(), runtime: PhantomData };
        for _ in 0..BACKLOG {
            listener.add_instance()?;
        }
        Ok((listener, SocketFile))
    }

    fn add_instance(&mut self) -> io::Result<()> {
        let instance = sys::create_pipe(&self.name, Access::Clients)?;
        check_owner(&instance)?;
        self.waiting.push(instance);
        Ok(())
    }

    pub(crate) fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        let connected =
            self.waiting.iter().position(|instance| instance.poll_connected(cx).is_ready());
        let Some(index) = connected else { return Poll::Pending };
        self.add_instance()?;
        Poll::Ready(Ok(Stream(self.waiting.remove(index))))
    }

    /// Nothing calls this, since [`is_out_of_descriptors`] never holds.
    pub(crate) fn reject_with_spare(&mut self, _explain: impl FnOnce(&Stream)) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub(crate) fn is_out_of_descriptors(_error: &io::Error) -> bool {
    false
}
