//! [`Process`]: a handle on one process. While it is open, no other process can get the same pid.

use std::ffi::OsString;
use std::io;
use std::mem::{MaybeUninit, offset_of};
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::os::windows::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, SystemTime};

use windows_sys::Wdk::System::Threading::{NtQueryInformationProcess, ProcessBasicInformation};
use windows_sys::Win32::Foundation::{FILETIME, HANDLE, NTSTATUS, UNICODE_STRING, WAIT_OBJECT_0};
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::{
    GetExitCodeProcess, GetProcessId, GetProcessTimes, INFINITE, OpenProcess, PEB,
    PROCESS_BASIC_INFORMATION, PROCESS_QUERY_INFORMATION, PROCESS_QUERY_LIMITED_INFORMATION,
    PROCESS_SUSPEND_RESUME, PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, PROCESS_VM_READ,
    QueryFullProcessImageNameW, RTL_USER_PROCESS_PARAMETERS, TerminateProcess, WaitForSingleObject,
};

use super::{checked, checked_status, owned, size_u32};

// These two have been in ntdll since Windows XP, but are in no header.
#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtSuspendProcess(process: HANDLE) -> NTSTATUS;
    fn NtResumeProcess(process: HANDLE) -> NTSTATUS;
}

/// The time from 1601, at which the system's clock begins, to 1970.
const TIME_BEFORE_UNIX_EPOCH: Duration = Duration::from_secs(11_644_473_600);

/// The most UTF-16 units of another process's variables that are read. It is a generous guess.
const MAX_ENVIRONMENT_UNITS: usize = 1 << 20;

const PAGE_BYTES: usize = 4096;

/// The system counts time in units of 100 ns.
pub(super) fn ticks_to_time(ticks: u64) -> Duration {
    Duration::from_nanos(ticks) * 100
}

pub(crate) struct Process(pub(super) OwnedHandle);

impl Process {
    /// Opens a process with all the rights that the methods below need. One that guards its memory, as a
    /// password manager does, can usually still be ended, and an elevated one can still be asked about.
    pub(crate) fn open(pid: u32) -> io::Result<Self> {
        const ASK: u32 = PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE;
        const END: u32 = ASK | PROCESS_TERMINATE;
        const ALL: u32 = END | PROCESS_QUERY_INFORMATION | PROCESS_SUSPEND_RESUME | PROCESS_VM_READ;

        // SAFETY: it takes only integers.
        let open = |rights| unsafe { owned(OpenProcess(rights, 0, pid)) }.map(Self);
        open(ALL).or_else(|_| open(END)).or_else(|_| open(ASK))
    }

    pub(super) fn raw(&self) -> HANDLE {
        self.0.as_raw_handle()
    }

    pub(crate) fn pid(&self) -> u32 {
        // SAFETY: it takes only a handle.
        unsafe { GetProcessId(self.raw()) }
    }

    pub(crate) fn has_ended(&self) -> bool {
        // SAFETY: it takes only a handle and an integer.
        unsafe { WaitForSingleObject(self.raw(), 0) == WAIT_OBJECT_0 }
    }

    pub(crate) fn wait(&self) {
        // SAFETY: it takes only a handle and an integer.
        unsafe { WaitForSingleObject(self.raw(), INFINITE) };
    }

    /// How it has ended, if it has.
    pub(crate) fn status(&self) -> Option<ExitStatus> {
        if !self.has_ended() {
            return None;
        }
        let mut code = 0;
        // SAFETY: the pointer is to a live integer.
        checked(unsafe { GetExitCodeProcess(self.raw(), &mut code) }).ok()?;
        Some(ExitStatus::from_raw(code))
    }

    /// When it started, in the system's ticks.
    pub(crate) fn started(&self) -> Option<u64> {
        let [mut start, mut exit, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: all four pointers are to live structures.
        checked(unsafe {
            GetProcessTimes(self.raw(), &mut start, &mut exit, &mut kernel, &mut user)
        })
        .ok()?;
        Some(u64::from(start.dwHighDateTime) << 32 | u64::from(start.dwLowDateTime))
    }

    pub(crate) fn age(&self) -> Option<Duration> {
        let since_epoch = ticks_to_time(self.started()?).checked_sub(TIME_BEFORE_UNIX_EPOCH)?;
        Some((SystemTime::UNIX_EPOCH + since_epoch).elapsed().unwrap_or_default())
    }

    /// The process that has started it, if that is still alive.
    pub(crate) fn parent(&self) -> Option<Self> {
        let parent = Self::open(self.basic_info()?.InheritedFromUniqueProcessId as u32).ok()?;
        // The system keeps the parent's pid after its end, when that can pass to a newer process.
        let is_original = parent.started()? <= self.started()?;
        if is_original && !parent.has_ended() { Some(parent) } else { None }
    }

    /// The bytes of private memory that it has committed.
    pub(crate) fn memory(&self) -> u64 {
        let mut counters = PROCESS_MEMORY_COUNTERS::default();
        // SAFETY: the size is that of the structure, which stays zero if the call fails.
        unsafe {
            K32GetProcessMemoryInfo(
                self.raw(),
                &mut counters,
                size_u32::<PROCESS_MEMORY_COUNTERS>(),
            )
        };
        counters.PagefileUsage as u64
    }

    pub(crate) fn program(&self) -> Option<PathBuf> {
        let mut path = [0; 1024];
        let mut len = path.len() as u32;
        // SAFETY: the call writes at most `len` units.
        checked(unsafe { QueryFullProcessImageNameW(self.raw(), 0, path.as_mut_ptr(), &mut len) })
            .ok()?;
        Some(OsString::from_wide(&path[..len as usize]).into())
    }

    pub(crate) fn terminate(&self, exit_code: u32) -> io::Result<()> {
        // SAFETY: it takes only a handle and an integer.
        checked(unsafe { TerminateProcess(self.raw(), exit_code) })
    }

    /// Suspends all its threads. It runs again after as many calls of [`Self::resume`].
    pub(crate) fn suspend(&self) -> io::Result<()> {
        // SAFETY: it takes only a handle.
        checked_status(unsafe { NtSuspendProcess(self.raw()) })
    }

    pub(crate) fn resume(&self) -> io::Result<()> {
        // SAFETY: it takes only a handle.
        checked_status(unsafe { NtResumeProcess(self.raw()) })
    }

    pub(crate) fn command_line(&self) -> Option<String> {
        let address = self.parameters()? + offset_of!(RTL_USER_PROCESS_PARAMETERS, CommandLine);
        let bytes = self.read_word(address)? as u16;
        let text = self.read_word(address + offset_of!(UNICODE_STRING, Buffer))?;
        Some(String::from_utf16_lossy(&self.read_units(text, bytes.into())?))
    }

    /// Its present variables, each as `NAME=VALUE`.
    pub(crate) fn environment(&self) -> Option<Vec<OsString>> {
        // The header leaves this field out. It has always come right after those that the header shows.
        let mut address =
            self.read_word(self.parameters()? + size_of::<RTL_USER_PROCESS_PARAMETERS>())?;

        // The block ends with an empty string, and the page after that may not be there.
        let mut units = Vec::new();
        while units.len() < MAX_ENVIRONMENT_UNITS
            && let Some(page) = self.read_units(address, PAGE_BYTES - address % PAGE_BYTES)
        {
            address = (address + 1).next_multiple_of(PAGE_BYTES);
            let has_end = page.windows(2).any(|pair| pair == [0, 0]);
            units.extend(page);
            if has_end {
                break;
            }
        }
        let entries = units.split(|&unit| unit == 0).take_while(|entry| !entry.is_empty());
        Some(entries.map(OsString::from_wide).collect())
    }

    fn basic_info(&self) -> Option<PROCESS_BASIC_INFORMATION> {
        let mut info = MaybeUninit::<PROCESS_BASIC_INFORMATION>::zeroed();
        let size = size_u32::<PROCESS_BASIC_INFORMATION>();
        // SAFETY: this class fills in this structure, for which zeros are valid too.
        unsafe {
            let to = info.as_mut_ptr().cast();
            checked_status(NtQueryInformationProcess(
                self.raw(),
                ProcessBasicInformation,
                to,
                size,
                &mut 0,
            ))
            .ok()?;
            Some(info.assume_init())
        }
    }

    /// The address of its `RTL_USER_PROCESS_PARAMETERS`, in its own memory.
    fn parameters(&self) -> Option<usize> {
        self.read_word(
            self.basic_info()?.PebBaseAddress.addr() + offset_of!(PEB, ProcessParameters),
        )
    }

    fn read_word(&self, address: usize) -> Option<usize> {
        let mut word = [0; size_of::<usize>()];
        self.read_memory(address, &mut word)?;
        Some(usize::from_ne_bytes(word))
    }

    fn read_units(&self, address: usize, byte_count: usize) -> Option<Vec<u16>> {
        let mut bytes = vec![0; byte_count];
        self.read_memory(address, &mut bytes)?;
        Some(bytes.as_chunks().0.iter().copied().map(u16::from_ne_bytes).collect())
    }

    fn read_memory(&self, address: usize, buffer: &mut [u8]) -> Option<()> {
        let from = std::ptr::without_provenance(address);
        // SAFETY: the call writes only to `buffer`, and itself checks the address in the other process.
        checked(unsafe {
            ReadProcessMemory(self.raw(), from, buffer.as_mut_ptr().cast(), buffer.len(), &mut 0)
        })
        .ok()
    }
}
