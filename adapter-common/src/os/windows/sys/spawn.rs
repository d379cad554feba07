//! Starting a process inside a job, with no handle of ours but its streams. std can do neither on stable Rust.

use std::ffi::{OsStr, OsString};
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::{io, ptr};

use unwedge_core::run::internal::windows_line;
use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Threading::{
    CREATE_UNICODE_ENVIRONMENT, CreateProcessW, DeleteProcThreadAttributeList,
    EXTENDED_STARTUPINFO_PRESENT, InitializeProcThreadAttributeList,
    PROC_THREAD_ATTRIBUTE_HANDLE_LIST, PROC_THREAD_ATTRIBUTE_JOB_LIST, PROCESS_INFORMATION,
    STARTF_USESTDHANDLES, STARTUPINFOEXW, UpdateProcThreadAttribute,
};

use super::{
    JobObject, Process, checked, owned, set_inheritable, size_u32, to_utf16, to_wide_string,
};
use crate::sync::lock;

/// Held while a child's streams can be inherited, since a child that std starts gets all such handles.
static TURN: Mutex<()> = Mutex::new(());

/// A process to start.
pub(crate) struct Spawn<'a> {
    /// The absolute path of an executable. It must not be a batch file.
    pub(crate) file: &'a Path,
    /// The arguments after the program's name.
    pub(crate) args: Vec<&'a OsStr>,
    /// The names and values of all its variables.
    pub(crate) vars: Vec<(OsString, OsString)>,
    /// Its working folder, if that is not ours.
    pub(crate) folder: Option<&'a Path>,
    /// Its stdin, stdout and stderr.
    pub(crate) streams: [BorrowedHandle<'a>; 3],
    /// The job in which it is created, so that it is never outside.
    pub(crate) job: Option<&'a JobObject>,
    /// The system's `CREATE_` flags.
    pub(crate) flags: u32,
}

impl Spawn<'_> {
    pub(crate) fn start(&self) -> io::Result<Process> {
        let file = to_wide_string(self.file)?;
        let mut command_line = self.command_line()?;
        let environment = self.environment()?;
        let folder = self.folder.map(to_wide_string).transpose()?;

        let _turn = lock(&TURN);
        let mut copies = Vec::new();
        for stream in self.streams {
            let copy = stream.try_clone_to_owned()?;
            set_inheritable(copy.as_handle())?;
            copies.push(copy);
        }
        let streams = [0, 1, 2].map(|index| copies[index].as_raw_handle());
        let job = self.job.map(|job| job.as_handle().as_raw_handle());

        let mut attributes = Attributes::new()?;
        attributes.set(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, &streams)?;
        if job.is_some() {
            attributes.set(PROC_THREAD_ATTRIBUTE_JOB_LIST, job.as_slice())?;
        }

        let mut startup = STARTUPINFOEXW::default();
        startup.StartupInfo.cb = size_u32::<STARTUPINFOEXW>();
        startup.StartupInfo.dwFlags = STARTF_USESTDHANDLES;
        startup.StartupInfo.hStdInput = streams[0];
        startup.StartupInfo.hStdOutput = streams[1];
        startup.StartupInfo.hStdError = streams[2];
        startup.lpAttributeList = attributes.list.as_mut_ptr().cast();

        let mut started = PROCESS_INFORMATION::default();
        // SAFETY: each string ends with a NUL, and all that is pointed to outlasts the call. On success, both
        // handles are new.
        unsafe {
            checked(CreateProcessW(
                file.as_ptr(),
                command_line.as_mut_ptr(),
                ptr::null(),
                ptr::null(),
                1,
                self.flags | CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT,
                environment.as_ptr().cast(),
                folder.as_ref().map_or(ptr::null(), Vec::as_ptr),
                (&raw const startup).cast(),
                &mut started,
            ))?;
            drop(owned(started.hThread)?);
            owned(started.hProcess).map(Process)
        }
    }

    fn command_line(&self) -> io::Result<Vec<u16>> {
        let mut line = Vec::new();
        windows_line::append(&mut line, &to_utf16(self.file)?);
        for arg in &self.args {
            windows_line::append(&mut line, &to_utf16(arg)?);
        }
        line.push(0);
        Ok(line)
    }

    /// The system wants the variables sorted by name, and an empty string after the last.
    fn environment(&self) -> io::Result<Vec<u16>> {
        let mut vars: Vec<_> = self.vars.iter().collect();
        vars.sort_by_cached_key(|(name, _)| name.to_ascii_uppercase());

        let mut block = Vec::new();
        for (name, value) in vars {
            block.extend(to_wide_string([name.as_os_str(), value].join(OsStr::new("=")))?);
        }
        block.extend([0, 0]);
        Ok(block)
    }
}

/// Has std start a command, with these `CREATE_` flags.
pub(crate) fn spawn_with_std(command: &mut Command, flags: u32) -> io::Result<Process> {
    let _turn = lock(&TURN);
    Ok(Process(command.creation_flags(flags).spawn()?.into()))
}

/// A list of attributes for a new process. It points to the handles that it is given.
struct Attributes<'a> {
    list: Vec<usize>,
    values: std::marker::PhantomData<&'a [HANDLE]>,
}

impl<'a> Attributes<'a> {
    const CAPACITY: u32 = 2;

    fn new() -> io::Result<Self> {
        let mut bytes = 0;
        // SAFETY: with no list, the call fails, and gives the size that one needs.
        unsafe {
            InitializeProcThreadAttributeList(ptr::null_mut(), Self::CAPACITY, 0, &mut bytes)
        };
        let mut list = vec![0_usize; bytes.div_ceil(size_of::<usize>())];
        // SAFETY: the list has that size.
        checked(unsafe {
            InitializeProcThreadAttributeList(
                list.as_mut_ptr().cast(),
                Self::CAPACITY,
                0,
                &mut bytes,
            )
        })?;
        Ok(Self { list, values: std::marker::PhantomData })
    }

    fn set(&mut self, attribute: u32, handles: &'a [HANDLE]) -> io::Result<()> {
        // SAFETY: the list is initialised, and the handles outlast it.
        checked(unsafe {
            UpdateProcThreadAttribute(
                self.list.as_mut_ptr().cast(),
                0,
                attribute as usize,
                handles.as_ptr().cast(),
                size_of_val(handles),
                ptr::null_mut(),
                ptr::null(),
            )
        })
    }
}

impl Drop for Attributes<'_> {
    fn drop(&mut self) {
        // SAFETY: the list is initialised, and is not used again.
        unsafe { DeleteProcThreadAttributeList(self.list.as_mut_ptr().cast()) };
    }
}
