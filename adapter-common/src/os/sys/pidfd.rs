//! The calls on pidfds that rustix lacks.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use rustix::io::Errno;
use rustix::net;
use rustix::process::{PidfdFlags, Signal, getpid};

use super::calls::checked;

/// Signals the group that the pidfd's process founded, even after that process was reaped, and
/// never a later group of the same number. With `None`, only checks that it has members.
pub(crate) fn pidfd_signal_group(
    pidfd: BorrowedFd<'_>,
    signal: Option<Signal>,
) -> rustix::io::Result<()> {
    const PIDFD_SIGNAL_PROCESS_GROUP: libc::c_uint = 1 << 2;
    let (fd, signal) = (pidfd.as_raw_fd(), signal.map_or(0, |signal| signal.as_raw()));
    let (call, info) = (libc::SYS_pidfd_send_signal, std::ptr::null::<libc::siginfo_t>());
    // SAFETY: the one pointer may be null. rustix's wrapper takes no flags.
    let sent =
        checked(unsafe { libc::syscall(call, fd, signal, info, PIDFD_SIGNAL_PROCESS_GROUP) });
    sent.map(drop).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOSYS))
}

/// How the pidfd's process ended, whoever has reaped it. `None` until someone has. Before Linux 6.15,
/// it fails instead of telling.
pub(crate) fn pidfd_exit_status(pidfd: BorrowedFd<'_>) -> io::Result<Option<ExitStatus>> {
    /// The kernel's `struct pidfd_info`, in its first version.
    #[derive(Default)]
    #[repr(C)]
    struct Info {
        mask: u64,
        cgroup: u64,
        ids: [u32; 11],
        exit_code: i32,
    }
    const PIDFD_INFO_EXIT: u64 = 1 << 3;
    const PIDFD_GET_INFO: rustix::ioctl::Opcode =
        rustix::ioctl::opcode::read_write::<Info>(0xFF, 11);
    let mut info = Info { mask: PIDFD_INFO_EXIT, ..Info::default() };
    // SAFETY: the request has the size of `info` in it, and the kernel writes no more.
    checked(unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO as _, &raw mut info) })?;
    if info.mask & PIDFD_INFO_EXIT == 0 {
        return Ok(None);
    }
    Ok(Some(ExitStatus::from_raw(info.exit_code)))
}

/// A socket on which a command's process sends a pidfd for itself, before it calls `exec`.
pub(crate) struct PidfdFromChild(UnixDatagram);

impl PidfdFromChild {
    pub(crate) fn ask(command: &mut Command) -> io::Result<Self> {
        let (ours, theirs) = UnixDatagram::pair()?;
        let send = move || {
            if let Ok(pidfd) = rustix::process::pidfd_open(getpid(), PidfdFlags::empty()) {
                let descriptors = [pidfd.as_fd()];
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let mut control = net::SendAncillaryBuffer::new(&mut space);
                control.push(net::SendAncillaryMessage::ScmRights(&descriptors));
                // Without it the program still runs, and only its exit status may be lost.
                let _ = net::sendmsg(&theirs, &[], &mut control, net::SendFlags::empty());
            }
            Ok(())
        };
        // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
        unsafe { command.pre_exec(send) };
        Ok(Self(ours))
    }

    /// For after the command has been spawned.
    pub(crate) fn receive(self) -> Option<OwnedFd> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = net::RecvAncillaryBuffer::new(&mut space);
        let flags = net::RecvFlags::DONTWAIT | net::RecvFlags::CMSG_CLOEXEC;
        net::recvmsg(&self.0, &mut [], &mut control, flags).ok()?;
        match control.drain().next()? {
            net::RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        }
    }
}
