//! [`Pipe`]: our end of a named pipe, which can be polled like a non-blocking descriptor.
//!
//! Windows tells when an operation has *completed*, where Unix tells when one would succeed. So:
//!
//! - A read first peeks, and takes only what is there. To wait for more, it starts a read of no bytes, which
//!   completes when some arrive. So no output is ever on its way between the pipe and its reader.
//! - A write copies some bytes and starts to write those. The next one would block until that has completed.
//!
//! The system's thread pool hears of each completion and wakes the task, whatever its runtime.

use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::{fmt, io, ptr};

use windows_sys::Win32::Foundation::{
    ERROR_BROKEN_PIPE, ERROR_IO_PENDING, ERROR_PIPE_NOT_CONNECTED, HANDLE,
};
use windows_sys::Win32::Storage::FileSystem::{FlushFileBuffers, ReadFile, WriteFile};
use windows_sys::Win32::System::IO::{BindIoCompletionCallback, GetOverlappedResult, OVERLAPPED};
use windows_sys::Win32::System::Pipes::ConnectNamedPipe;
use windows_sys::Win32::System::Threading::CreateEventW;
use windows_sys::core::BOOL;

use super::named_pipe::{BUFFER_BYTES, peek};
use super::{checked, is_error, owned};
use crate::os::threads;
use crate::runtime::{Interest, Io};
use crate::sync::lock;
use crate::waker_slot::WakerSlot;

/// Internal: an end of a named pipe. Dropping it closes the pipe once its last write has completed.
pub struct Pipe {
    handle: Arc<OwnedHandle>,
    /// For the reads that complete at once.
    event: OwnedHandle,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    reading: Direction,
    writing: Direction,
    has_begun_to_accept: bool,
    /// Whether the peer has read all that was written before a shutdown.
    has_ended: bool,
}

#[derive(Default)]
struct Direction {
    /// The address of the operation that has yet to complete.
    pending: Option<usize>,
    waker: WakerSlot,
}

impl State {
    fn direction(&mut self, interest: Interest) -> &mut Direction {
        match interest {
            Interest::Read => &mut self.reading,
            Interest::Write => &mut self.writing,
        }
    }
}

/// What the system has until an operation completes. It hands back the address of the first field.
#[repr(C)]
struct Operation {
    overlapped: OVERLAPPED,
    interest: Interest,
    state: Arc<Mutex<State>>,
    buffer: Vec<u8>,
    /// A write keeps the pipe open, since closing that cancels all operations.
    _handle: Option<Arc<OwnedHandle>>,
}

unsafe extern "system" fn handle_completion(_error: u32, _count: u32, overlapped: *mut OVERLAPPED) {
    // SAFETY: only `Pipe::start` asks for a completion, with a box that it has given up.
    let operation = unsafe { Box::from_raw(overlapped.cast::<Operation>()) };
    let mut state = lock(&operation.state);
    let direction = state.direction(operation.interest);
    // An operation that has completed at once was never pending.
    if direction.pending == Some(overlapped.addr()) {
        direction.pending = None;
        let waker = direction.waker.take();
        drop(state);
        waker.wake();
    }
}

impl Pipe {
    /// # Safety
    ///
    /// The handle must have been opened for overlapped I/O, and must have no duplicate that is used for that.
    pub(super) unsafe fn from_overlapped(handle: OwnedHandle) -> io::Result<Self> {
        // SAFETY: all overlapped I/O on this handle is ours, as `handle_completion` needs.
        checked(unsafe {
            BindIoCompletionCallback(handle.as_raw_handle(), Some(handle_completion), 0)
        })?;
        // SAFETY: null stands for no attributes and no name.
        let event = unsafe { owned(CreateEventW(ptr::null(), 1, 0, ptr::null())) }?;
        Ok(Self { handle: Arc::new(handle), event, state: Arc::default() })
    }

    /// Not for I/O, which would break the promise of `from_overlapped`.
    pub(in crate::os) fn as_handle(&self) -> BorrowedHandle<'_> {
        self.handle.as_handle()
    }

    /// Starts an operation. `call` gets the handle, the buffer's address and length, and the `OVERLAPPED`.
    fn start(
        &self,
        state: &mut State,
        interest: Interest,
        buffer: Vec<u8>,
        call: impl FnOnce(HANDLE, *mut u8, u32, *mut OVERLAPPED) -> BOOL,
    ) -> io::Result<()> {
        debug_assert!(state.direction(interest).pending.is_none(), "one is under way");
        let mut operation = Box::new(Operation {
            overlapped: OVERLAPPED::default(),
            interest,
            state: Arc::clone(&self.state),
            buffer,
            _handle: if interest == Interest::Write {
                Some(Arc::clone(&self.handle))
            } else {
                None
            },
        });
        let bytes = operation.buffer.as_mut_ptr();
        let len = operation.buffer.len() as u32;
        let operation = Box::into_raw(operation);

        match checked(call(self.handle.as_raw_handle(), bytes, len, operation.cast())) {
            Ok(()) => {}
            Err(error) if is_error(&error, ERROR_IO_PENDING) => {
                state.direction(interest).pending = Some(operation.addr());
            }
            Err(error) => {
                // SAFETY: an operation that has not started has no completion, so the box is still ours.
                drop(unsafe { Box::from_raw(operation) });
                return Err(error);
            }
        }
        Ok(())
    }

    /// How many bytes are waiting to be read, or `None` at the stream's end.
    pub(crate) fn unread_len(&self) -> io::Result<Option<usize>> {
        match peek(self.as_handle()) {
            Ok(0) if lock(&self.state).has_ended => Ok(None),
            Ok(count) => Ok(Some(count)),
            Err(error) if is_hangup(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads what is there, or fails with `WouldBlock`.
    pub(crate) fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(unread) = self.unread_len()? else { return Ok(0) };
        if unread == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }

        // The lock keeps a second reader from the event. The event's lowest bit asks for no completion.
        let _state = lock(&self.state);
        let event = self.event.as_raw_handle().map_addr(|address| address | 1);
        let mut overlapped = OVERLAPPED { hEvent: event, ..OVERLAPPED::default() };
        let handle = self.handle.as_raw_handle();
        let len = buffer.len().min(unread) as u32;
        let mut count = 0;
        // SAFETY: the buffer has `len` bytes. It and `overlapped` outlast the read, which is waited for.
        unsafe {
            if let Err(error) = checked(ReadFile(
                handle,
                buffer.as_mut_ptr(),
                len,
                ptr::null_mut(),
                &mut overlapped,
            )) && !is_error(&error, ERROR_IO_PENDING)
            {
                return Err(error);
            }
            checked(GetOverlappedResult(handle, &overlapped, &mut count, 1))?;
        }
        Ok(count as usize)
    }

    /// Takes some of the bytes, or fails with `WouldBlock`.
    pub(crate) fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        // Some readers would take an empty write for the stream's end.
        if bytes.is_empty() {
            return Ok(0);
        }
        let mut state = lock(&self.state);
        if state.writing.pending.is_some() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let taken = &bytes[..bytes.len().min(BUFFER_BYTES)];
        self.start(&mut state, Interest::Write, taken.into(), |handle, bytes, len, overlapped| {
            // SAFETY: the buffer and `overlapped` stay where they are until the completion.
            unsafe { WriteFile(handle, bytes, len, ptr::null_mut(), overlapped) }
        })?;
        Ok(taken.len())
    }

    /// Takes some of the bytes, once the pipe has room.
    pub fn poll_write(&self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_io(cx, Interest::Write, |pipe| pipe.write(bytes))
    }

    /// Has reading here come to its end once the peer has read all that was written. A pipe cannot be closed
    /// in one direction, so the peer sees the end only when this is dropped.
    pub(crate) fn end_when_flushed(&self) -> io::Result<()> {
        let handle = Arc::clone(&self.handle);
        let state = Arc::clone(&self.state);
        threads::spawn("unwedge-flush", move || {
            // SAFETY: it takes only the handle. It fails if the peer has gone, which is an end too.
            unsafe { FlushFileBuffers(handle.as_raw_handle()) };
            drop(handle);

            let mut state = lock(&state);
            state.has_ended = true;
            let waker = state.reading.waker.take();
            drop(state);
            waker.wake();
        })
    }

    /// Ready once a client has connected to this instance of a pipe. The client may have left again.
    pub(crate) fn poll_connected(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.state);
        if !state.has_begun_to_accept {
            state.has_begun_to_accept = true;
            let started =
                self.start(&mut state, Interest::Read, Vec::new(), |handle, _, _, overlapped| {
                    // SAFETY: `overlapped` stays where it is until the completion.
                    unsafe { ConnectNamedPipe(handle, overlapped) }
                });
            // This is how it tells of a client that has come first. The first read shows any real error.
            if started.is_err() {
                return Poll::Ready(());
            }
        }
        if state.reading.pending.is_none() {
            return Poll::Ready(());
        }
        state.reading.waker.register(cx);
        Poll::Pending
    }

    /// Ready if an operation that would have blocked is worth trying again.
    fn poll_ready(&self, cx: &mut Context<'_>, interest: Interest) -> Poll<io::Result<()>> {
        let mut state = lock(&self.state);
        if interest == Interest::Read && state.has_ended {
            return Poll::Ready(Ok(()));
        }
        if interest == Interest::Read && state.reading.pending.is_none() {
            let started =
                self.start(&mut state, interest, Vec::new(), |handle, bytes, len, overlapped| {
                    // SAFETY: it reads no bytes, and `overlapped` stays where it is until the completion.
                    unsafe { ReadFile(handle, bytes, len, ptr::null_mut(), overlapped) }
                });
            if let Err(error) = started
                && !is_hangup(&error)
            {
                return Poll::Ready(Err(error));
            }
        }

        let direction = state.direction(interest);
        if direction.pending.is_none() {
            return Poll::Ready(Ok(()));
        }
        direction.waker.register(cx);
        Poll::Pending
    }
}

fn is_hangup(error: &io::Error) -> bool {
    is_error(error, ERROR_BROKEN_PIPE) || is_error(error, ERROR_PIPE_NOT_CONNECTED)
}

impl Io for Pipe {
    fn new(pipe: Self) -> io::Result<Self> {
        Ok(pipe)
    }

    fn poll_io<T>(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut operation: impl FnMut(&Self) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            match operation(self) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
            std::task::ready!(self.poll_ready(cx, interest))?;
        }
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipe").field(&self.handle).finish()
    }
}
