//! The uses of pidfds that rustix lacks. A pidfd is a descriptor that refers to one process, and never
//! to a later process with the same pid.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use rustix::ioctl::{Opcode, opcode};
use rustix::net;
use rustix::process::{PidfdFlags, Signal, getpid, pidfd_open};

use super::{checked, last_errno};

/// The kernel's `struct pidfd_info`, in its first version.
#[derive(Default)]
#[repr(C)]
struct PidfdInfo {
    /// Which fields are asked for, and on return, which are filled in.
    mask: u64,
    cgroup: u64,
    ids: [u32; 11],
    exit_code: i32,
}

// These are from `linux/pidfd.h`.
const PIDFD_SIGNAL_PROCESS_GROUP: libc::c_uint = 1 << 2;
const PIDFD_INFO_EXIT: u64 = 1 << 3;
const PIDFD_GET_INFO: Opcode = opcode::read_write::<PidfdInfo>(0xFF, 11);

/// The room that a socket message needs to carry one descriptor.
const ROOM_FOR_A_DESCRIPTOR: usize = rustix::cmsg_space!(ScmRights(1));

/// Signals the group that the pidfd's process founded, or with `None` only checks that it has members.
///
/// This works even after that process was reaped, and never reaches a later group with the same id. It
/// needs Linux 6.9.
pub(crate) fn pidfd_signal_group(
    pidfd: BorrowedFd<'_>,
    signal: Option<Signal>,
) -> rustix::io::Result<()> {
    let signal_number = match signal {
        Some(signal) => signal.as_raw(),
        None => 0,
    };
    let no_info = std::ptr::null::<libc::siginfo_t>();
    // SAFETY: the only pointer is null, which the system call allows.
    let result = unsafe {
        libc::syscall(
            libc::SYS_pidfd_send_signal,
            pidfd.as_raw_fd(),
            signal_number,
            no_info,
            PIDFD_SIGNAL_PROCESS_GROUP,
        )
    };
    if result == -1 { Err(last_errno()) } else { Ok(()) }
}

/// How the pidfd's process ended, whoever has reaped it. It is `None` until someone has.
///
/// Before Linux 6.15, this fails once the process is reaped.
pub(crate) fn pidfd_exit_status(pidfd: BorrowedFd<'_>) -> io::Result<Option<ExitStatus>> {
    let mut info = PidfdInfo { mask: PIDFD_INFO_EXIT, ..PidfdInfo::default() };
    // SAFETY: the request's number includes the size of `info`, and the kernel writes no more.
    checked(unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO as _, &raw mut info) })?;

    if info.mask & PIDFD_INFO_EXIT == 0 {
        return Ok(None);
    }
    Ok(Some(ExitStatus::from_raw(info.exit_code)))
}

/// Receives the pidfd that a command's child opens for itself, before it calls `exec`.
pub(crate) struct PidfdReceiver {
    socket: UnixDatagram,
}

impl PidfdReceiver {
    /// Adds a hook to `command` that sends the pidfd.
    pub(crate) fn install(command: &mut Command) -> io::Result<Self> {
        let (host_end, child_end) = UnixDatagram::pair()?;
        let hook = move || {
            #[expect(
                clippy::let_underscore_must_use,
                reason = "the program must still run, at worst with its exit status lost"
            )]
            let _ = send_own_pidfd(&child_end);
            Ok(())
        };
        // SAFETY: the hook is async-signal-safe.
        unsafe { command.pre_exec(hook) };
        Ok(Self { socket: host_end })
    }

    /// Takes the pidfd, after the command has been spawned. It is `None` if the child sent none, or
    /// it cannot be received. The host then opens a pidfd itself, unless the child is already gone.
    pub(crate) fn receive(self) -> Option<OwnedFd> {
        let mut room = [MaybeUninit::uninit(); ROOM_FOR_A_DESCRIPTOR];
        let mut control = net::RecvAncillaryBuffer::new(&mut room);
        let flags = net::RecvFlags::DONTWAIT | net::RecvFlags::CMSG_CLOEXEC;
        net::recvmsg(&self.socket, &mut [], &mut control, flags).ok()?;

        match control.drain().next()? {
            net::RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        }
    }
}

/// Opens a pidfd for this process, and sends it in an empty message. It is async-signal-safe.
fn send_own_pidfd(socket: &UnixDatagram) -> rustix::io::Result<()> {
    let pidfd = pidfd_open(getpid(), PidfdFlags::empty())?;
    let descriptors = [pidfd.as_fd()];

    let mut room = [MaybeUninit::uninit(); ROOM_FOR_A_DESCRIPTOR];
    let mut control = net::SendAncillaryBuffer::new(&mut room);
    control.push(net::SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(socket, &[], &mut control, net::SendFlags::empty())?;
    Ok(())
}
