//! Reads the process table of macOS, for `tree/listing`. It decides nothing.
//!
//! A process can end at any moment, so a call that fails gives `None` or an empty list. The names and
//! numbers that libc lacks are from `sys/proc_info.h`, `sys/proc_info_private.h` and `sys/sysctl.h`.

use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::time::Duration;
use std::{io, ptr};

use libc::{c_int, c_void};
use rustix::process::{Pid, Signal};
use unwedge_core::run::internal::{Pipe, ProcessState};

use crate::os::unix::tree::listing::{Entry, UniqueIds, Usage};
pub(crate) use crate::os::unix::tree::pids::signal_pid as signal;

const PROC_PIDUNIQIDENTIFIERINFO: c_int = 17;
const PROC_PIDFDVNODEINFO: c_int = 1;
const PROC_PIDFDPIPEINFO: c_int = 6;
const PROC_FLAG_INEXIT: u32 = 4;
const PROC_FLAG_EXEC: u32 = 0x4000;
const PROC_FP_CLOEXEC: u32 = 2;
const FWRITE: u32 = 2;

/// The argument with which `proc_pidinfo` also finds a zombie.
const FIND_ZOMBIES: u64 = 1;

/// Room for the entries that are added to a list between asking for its length and reading it.
const SPARE_ENTRIES: usize = 256;

#[repr(C)]
struct UniqueIdInfo {
    _program_uuid: [u8; 16],
    unique_id: u64,
    parent_unique_id: u64,
    _rest: [u64; 3],
}

#[repr(C)]
struct FileInfo {
    open_flags: u32,
    status: u32,
    offset: u64,
    _rest: [u32; 2],
}

#[repr(C)]
struct VnodeFdInfo {
    file: FileInfo,
    vnode: libc::vnode_info,
}

#[repr(C)]
struct PipeFdInfo {
    file: FileInfo,
    _stat: libc::vinfo_stat,
    handle: u64,
    peer_handle: u64,
    _rest: [u32; 2],
}

/// A `kinfo_proc`, with the field `kp_proc.p_sigignore`.
#[repr(C)]
struct KernelInfo {
    _before: [u64; 29],
    ignored_signals: u32,
    _after: [u32; 103],
}

const _: () = assert!(size_of::<KernelInfo>() == 648);
const _: () = assert!(size_of::<UniqueIdInfo>() == 56 && size_of::<PipeFdInfo>() == 184);

// libc has deprecated its own declarations of these two.
unsafe extern "C" {
    safe fn mach_absolute_time() -> u64;
    safe fn mach_timebase_info(numerator_and_denominator: &mut [u32; 2]) -> c_int;
}

/// The time in ticks, on a clock that is never set.
pub(crate) fn now() -> u64 {
    mach_absolute_time()
}

pub(crate) fn ticks_to_time(ticks: u64) -> Duration {
    let mut fraction = [1, 1];
    mach_timebase_info(&mut fraction);
    let [numerator, denominator] = fraction;
    Duration::from_nanos(ticks) * numerator / denominator
}

pub(crate) fn all_pids() -> io::Result<Vec<Pid>> {
    const PROC_ALL_PIDS: u32 = 1;
    // SAFETY: the call writes at most `size` bytes of pids, and returns how many it has written.
    let pids = unsafe { read_list(|to, size| libc::proc_listpids(PROC_ALL_PIDS, 0, to, size)) }?;
    Ok(pids.into_iter().filter_map(Pid::from_raw).collect())
}

pub(crate) fn entry(pid: Pid) -> Option<Entry> {
    // SAFETY: this flavour fills in this type.
    let info: libc::proc_bsdshortinfo = unsafe { pid_info(pid, libc::PROC_PIDT_SHORTBSDINFO) }?;
    let state = match info.pbsi_status {
        libc::SSTOP => ProcessState::Stopped,
        libc::SZOMB => ProcessState::Zombie,
        _ => ProcessState::Running,
    };
    Some(Entry {
        parent: Pid::from_raw(info.pbsi_ppid.try_into().ok()?),
        group: Pid::from_raw(info.pbsi_pgid.try_into().ok()?),
        state,
        is_exiting: info.pbsi_flags & PROC_FLAG_INEXIT != 0,
        has_called_exec: info.pbsi_flags & PROC_FLAG_EXEC != 0,
    })
}

pub(crate) fn usage(pid: Pid) -> Option<Usage> {
    let usage = rusage(pid)?;
    Some(Usage {
        started: usage.ri_proc_start_abstime,
        cpu_time: ticks_to_time(usage.ri_user_time + usage.ri_system_time),
        children_cpu_time: ticks_to_time(usage.ri_child_user_time + usage.ri_child_system_time),
    })
}

/// The bytes that a process is charged for, including its compressed pages.
pub(crate) fn memory(pid: Pid) -> u64 {
    rusage(pid).map_or(0, |usage| usage.ri_phys_footprint)
}

/// Whether any of its threads runs, or is ready to.
pub(crate) fn is_running(pid: Pid) -> bool {
    // SAFETY: this flavour fills in this type.
    let info: Option<libc::proc_taskinfo> = unsafe { pid_info(pid, libc::PROC_PIDTASKINFO) };
    info.is_some_and(|info| info.pti_numrunning > 0)
}

pub(crate) fn is_in_foreground(pid: Pid) -> bool {
    // SAFETY: this flavour fills in this type.
    let info: Option<libc::proc_bsdinfo> = unsafe { pid_info(pid, libc::PROC_PIDTBSDINFO) };
    info.is_some_and(|info| info.e_tpgid == info.pbi_pgid)
}

pub(crate) fn ignores(pid: Pid, signal: Signal) -> bool {
    let mut name = [libc::CTL_KERN, libc::KERN_PROC, libc::KERN_PROC_PID, pid.as_raw_pid()];
    // SAFETY: the type holds only integers, `name` has four numbers, and the call writes at most `size` bytes.
    let info: Option<KernelInfo> = unsafe {
        read(|to, size| {
            let mut size = size as usize;
            let result = libc::sysctl(name.as_mut_ptr(), 4, to, &mut size, ptr::null_mut(), 0);
            if result == 0 { size as c_int } else { 0 }
        })
    };
    info.is_some_and(|info| info.ignored_signals >> (signal.as_raw() - 1) & 1 == 1)
}

pub(crate) fn unique_ids(pid: Pid) -> Option<UniqueIds> {
    // SAFETY: this flavour fills in this type.
    let info: UniqueIdInfo = unsafe { pid_info(pid, PROC_PIDUNIQIDENTIFIERINFO) }?;
    Some(UniqueIds { own: info.unique_id, parent: info.parent_unique_id })
}

/// A process's arguments and variables, in the form that `Invocation::parse` reads.
pub(crate) fn invocation(pid: Pid) -> Option<Vec<u8>> {
    // A buffer that is too small gets the wrong end, and one that is too large is refused.
    // SAFETY: `sysconf` takes an integer, and touches no memory.
    let max_size = usize::try_from(unsafe { libc::sysconf(libc::_SC_ARG_MAX) }).ok()?;

    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid.as_raw_pid()];
    let mut bytes = vec![0_u8; max_size];
    let mut size = bytes.len();
    // SAFETY: `name` has three numbers, and the call writes at most `size` bytes.
    let result = unsafe {
        libc::sysctl(name.as_mut_ptr(), 3, bytes.as_mut_ptr().cast(), &mut size, ptr::null_mut(), 0)
    };
    bytes.truncate(size);
    if result == 0 { Some(bytes) } else { None }
}

/// The offsets of the files that a process has open from descriptor `lowest` on, and keeps through an `exec`.
pub(crate) fn inherited_file_offsets(pid: Pid, lowest: RawFd) -> Vec<u64> {
    // SAFETY: the call writes at most `size` bytes of this type, and returns how many it has written.
    let descriptors: io::Result<Vec<libc::proc_fdinfo>> = unsafe {
        read_list(|to, size| {
            libc::proc_pidinfo(pid.as_raw_pid(), libc::PROC_PIDLISTFDS, 0, to, size)
        })
    };

    let mut offsets = Vec::new();
    for descriptor in descriptors.unwrap_or_default() {
        if descriptor.proc_fd >= lowest
            && descriptor.proc_fdtype == libc::PROX_FDTYPE_VNODE as u32
            && let Some(info) = vnode_at(pid, descriptor.proc_fd)
            && info.file.status & PROC_FP_CLOEXEC == 0
        {
            offsets.push(info.file.offset);
        }
    }
    offsets
}

/// The pipe or terminal that a process has open as this descriptor. A pipe is named by its writing end.
pub(crate) fn pipe_at(pid: Pid, descriptor: RawFd) -> Option<Pipe> {
    // SAFETY: this flavour fills in this type.
    if let Some(info) = unsafe { fd_info::<PipeFdInfo>(pid, descriptor, PROC_PIDFDPIPEINFO) } {
        let is_writing_end = info.file.open_flags & FWRITE != 0;
        let handle = if is_writing_end { info.handle } else { info.peer_handle };
        return if handle == 0 { None } else { Some(Pipe::Unnamed(handle)) };
    }
    let stat = vnode_at(pid, descriptor)?.vnode.vi_stat;
    let is_device = stat.vst_mode & libc::S_IFMT == libc::S_IFCHR;
    if is_device { Some(Pipe::Terminal(stat.vst_dev.into(), stat.vst_ino)) } else { None }
}

fn vnode_at(pid: Pid, descriptor: RawFd) -> Option<VnodeFdInfo> {
    // SAFETY: this flavour fills in this type.
    unsafe { fd_info(pid, descriptor, PROC_PIDFDVNODEINFO) }
}

fn rusage(pid: Pid) -> Option<libc::rusage_info_v2> {
    let mut usage = MaybeUninit::<libc::rusage_info_v2>::zeroed();
    // SAFETY: this flavour fills in this type, which holds only integers.
    unsafe {
        let result = libc::proc_pid_rusage(
            pid.as_raw_pid(),
            libc::RUSAGE_INFO_V2,
            usage.as_mut_ptr().cast(),
        );
        if result == 0 { Some(usage.assume_init()) } else { None }
    }
}

/// # Safety
///
/// `T` must hold only integers.
unsafe fn pid_info<T>(pid: Pid, flavour: c_int) -> Option<T> {
    // SAFETY: the call writes at most `size` bytes.
    unsafe {
        read(|to, size| libc::proc_pidinfo(pid.as_raw_pid(), flavour, FIND_ZOMBIES, to, size))
    }
}

/// # Safety
///
/// `T` must hold only integers.
unsafe fn fd_info<T>(pid: Pid, descriptor: RawFd, flavour: c_int) -> Option<T> {
    // SAFETY: the call writes at most `size` bytes.
    unsafe {
        read(|to, size| libc::proc_pidfdinfo(pid.as_raw_pid(), descriptor, flavour, to, size))
    }
}

/// Has `call` fill in a `T`. It gets an address and a size, and returns how many bytes it has written.
///
/// # Safety
///
/// `T` must hold only integers.
unsafe fn read<T>(call: impl FnOnce(*mut c_void, c_int) -> c_int) -> Option<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    let size = size_of::<T>() as c_int;
    if call(value.as_mut_ptr().cast(), size) != size {
        return None;
    }
    // SAFETY: any bytes make a valid `T`.
    Some(unsafe { value.assume_init() })
}

/// As [`read`], for a list. Given no address, `call` returns the size that the list needs.
///
/// # Safety
///
/// `T` must hold only integers, and `call` must write as many bytes as it says.
unsafe fn read_list<T>(call: impl Fn(*mut c_void, c_int) -> c_int) -> io::Result<Vec<T>> {
    let length_of = |bytes: c_int| match usize::try_from(bytes) {
        Ok(bytes @ 1..) => Ok(bytes / size_of::<T>()),
        _ => Err(io::Error::last_os_error()),
    };
    let capacity = length_of(call(ptr::null_mut(), 0))? + SPARE_ENTRIES;
    let mut list = Vec::<T>::with_capacity(capacity);
    let length = length_of(call(list.as_mut_ptr().cast(), (capacity * size_of::<T>()) as c_int))?;
    // SAFETY: `call` has written this many entries, within the capacity.
    unsafe { list.set_len(length) };
    Ok(list)
}
