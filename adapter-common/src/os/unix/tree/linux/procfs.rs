//! Reading single facts from `/proc`, and the units in which it gives them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, RawPid, Signal, getpid};
use rustix::time::{ClockId, clock_gettime};

use super::stat::Stat;

/// The most bytes of a command line that are read. It is generous, as a report shows 200 characters.
const MAX_COMMAND_LINE: usize = 4096;

/// Whether `/proc` is mounted, and shows our pid namespace. If not, its pids mean nothing to us.
pub(super) fn shows_our_namespace() -> bool {
    let Ok(own_folder) = fs::read_link("/proc/self") else { return false };
    own_folder.to_str().and_then(parse_pid) == Some(getpid())
}

/// Whether this kernel lists each thread's children.
pub(super) fn lists_children() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

/// The time since boot, in the clock ticks in which `/proc` gives a process's start time.
pub(super) fn ticks_now() -> u64 {
    const NANOS_PER_SECOND: u64 = 1_000_000_000;
    let now = clock_gettime(ClockId::Boottime);
    let rate = ticks_per_second();
    now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / NANOS_PER_SECOND
}

pub(super) fn ticks_per_second() -> u64 {
    rustix::param::clock_ticks_per_second()
}

pub(super) fn ticks_to_time(ticks: u64) -> Duration {
    Duration::from_millis(ticks.saturating_mul(1000) / ticks_per_second())
}

/// The size of a page of memory, in bytes.
pub(crate) fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

/// The pids of all the processes that `/proc` shows.
pub(super) fn all_pids() -> io::Result<Vec<Pid>> {
    ids_in_folder("/proc")
}

/// The ids of a process's threads. The list is empty if the process is gone or hidden.
pub(super) fn threads(pid: Pid) -> Vec<Pid> {
    ids_in_folder(&format!("/proc/{pid}/task")).unwrap_or_default()
}

/// The entries of a folder whose names are ids.
fn ids_in_folder(folder: &str) -> io::Result<Vec<Pid>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?)).collect())
}

/// A process's children. The list is exact only while the process is stopped, and is empty on a kernel
/// that does not [list children](lists_children).
pub(super) fn children(pid: Pid) -> Vec<Pid> {
    let mut children = Vec::new();
    for thread in threads(pid) {
        if let Ok(list) = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")) {
            children.extend(list.split(' ').filter_map(parse_pid));
        }
    }
    children
}

pub(super) fn parent_of(pid: Pid) -> Option<Pid> {
    Stat::of(pid)?.parent
}

/// A process's arguments, with its program first. The list is empty if they cannot be read.
///
/// Only the first [`MAX_COMMAND_LINE`] bytes are read. If they end in the middle of an argument, that
/// argument gets `…` added to its end.
///
/// That is for the core's `show_command`, which keeps secrets out of a run's report by showing only
/// arguments that look harmless. It would hide the token `4711f3a9`, but would show the fragment `4711`
/// as a small number. `4711…` is no number, known word or plain path, and so is hidden too.
pub(super) fn arguments(pid: Pid) -> Vec<String> {
    let Ok(bytes) = read_command_line(pid) else { return Vec::new() };
    let mut text = String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned();
    if text.is_empty() {
        return Vec::new();
    }

    // Each whole argument ends in a NUL. So does a *title* such as `npm test`, which a process has
    // written over its arguments and padded with NULs, even if the padding fills the buffer.
    let is_cut = bytes.len() == MAX_COMMAND_LINE && bytes.last() != Some(&0);
    if is_cut {
        text.push('…');
    }
    text.split('\0').map(String::from).collect()
}

fn read_command_line(pid: Pid) -> io::Result<Vec<u8>> {
    let file = File::open(format!("/proc/{pid}/cmdline"))?;
    let mut bytes = Vec::new();
    file.take(MAX_COMMAND_LINE as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Like [`arguments`]. But a process has none in the midst of an `exec`, and its short name then stands in.
pub(super) fn arguments_or_name(pid: Pid) -> Vec<String> {
    let mut arguments = arguments(pid);
    if arguments.is_empty()
        && let Ok(name) = fs::read(format!("/proc/{pid}/comm"))
    {
        arguments.push(String::from_utf8_lossy(&name).trim_end().into());
    }
    arguments
}

/// The names and values of the variables that a process was started with.
pub(crate) fn environment(pid: Pid) -> Option<Vec<(OsString, OsString)>> {
    let environ = fs::read(format!("/proc/{pid}/environ")).ok()?;
    Some(parse_environ(&environ).map(|(name, value)| (name.into(), value.into())).collect())
}

/// The value of one variable that a process was started with.
pub(super) fn variable(pid: Pid, wanted: &str) -> Option<OsString> {
    let environ = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let (_, value) = parse_environ(&environ).find(|(name, _)| *name == wanted)?;
    Some(value.into())
}

/// The names and values in an `environ` file, where each `NAME=VALUE` ends with a NUL.
fn parse_environ(environ: &[u8]) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    environ.split(|byte| *byte == 0).filter_map(|entry| {
        let equals_sign = entry.iter().position(|byte| *byte == b'=')?;
        let name = OsStr::from_bytes(&entry[..equals_sign]);
        let value = OsStr::from_bytes(&entry[equals_sign + 1..]);
        Some((name, value))
    })
}

/// Whether a process's main thread is known to be alive, and not to block a signal. If its status cannot
/// be read, the answer is `false`, and the caller signals the process as a whole.
pub(super) fn main_thread_accepts(pid: Pid, signal: Signal) -> bool {
    let Ok(status) = fs::read(format!("/proc/{pid}/status")) else { return false };
    let status = String::from_utf8_lossy(&status);
    let Some(state) = field(&status, "State:") else { return false };
    let Some(blocked) = field(&status, "SigBlk:") else { return false };
    let Ok(blocked) = u128::from_str_radix(blocked, 16) else { return false };

    // `Z` stands for a zombie, and `X` for a thread that is being removed.
    let has_ended = state.starts_with(['Z', 'X']);
    !has_ended && !mask_has(blocked, signal)
}

/// Whether a signal is in a mask from `/proc`, whose lowest bit stands for signal 1.
pub(super) fn mask_has(mask: u128, signal: Signal) -> bool {
    let bit = 1 << (signal.as_raw() - 1);
    mask & bit != 0
}

/// Whether an address in this process lies in its executable, and not in a shared library.
pub(crate) fn is_in_executable(address: usize) -> bool {
    let Ok(maps) = fs::read("/proc/self/maps") else { return false };
    let Ok(executable) = fs::read_link("/proc/self/exe") else { return false };

    // Each line describes one mapping, and ends with the path of the mapped file.
    let path_suffix = format!(" {}", executable.display());
    String::from_utf8_lossy(&maps)
        .lines()
        .filter(|line| line.ends_with(&path_suffix))
        .filter_map(mapped_addresses)
        .any(|addresses| addresses.contains(&address))
}

/// The addresses on a line of a `maps` file, which begins with `START-END` in hexadecimal.
fn mapped_addresses(line: &str) -> Option<Range<usize>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    let start = usize::from_str_radix(start, 16).ok()?;
    let end = usize::from_str_radix(end, 16).ok()?;
    Some(start..end)
}

/// A process's umask, which Linux tells from 4.7 on.
pub(crate) fn umask(pid: Pid) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    u32::from_str_radix(field(&status, "Umask:")?.trim(), 8).ok()
}

/// The rest of the line that begins with `name`, in a file such as `status`.
pub(super) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

/// Parses a pid. `/proc` writes 0 or -1 where there is none.
pub(crate) fn parse_pid(text: &str) -> Option<Pid> {
    let raw: RawPid = text.parse().ok()?;
    if raw > 0 { Pid::from_raw(raw) } else { None }
}
