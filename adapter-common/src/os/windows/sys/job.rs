//! [`JobObject`]: a set of processes that none of them, and none of their descendants, can leave.

use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::time::Duration;
use std::{io, ptr};

use windows_sys::Win32::Foundation::ERROR_MORE_DATA;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, IsProcessInJob,
    JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, JOBOBJECT_BASIC_PROCESS_ID_LIST,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectBasicAccountingInformation,
    JobObjectBasicProcessIdList, JobObjectExtendedLimitInformation, QueryInformationJobObject,
    SetInformationJobObject, TerminateJobObject,
};

use super::process::ticks_to_time;
use super::{Process, checked, is_error, owned, size_u32};

/// No child inherits its handle, so that closes when this process ends.
pub(crate) struct JobObject(OwnedHandle);

impl JobObject {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: null stands for no attributes and no name.
        unsafe { owned(CreateJobObjectW(ptr::null(), ptr::null())) }.map(Self)
    }

    pub(super) fn as_handle(&self) -> BorrowedHandle<'_> {
        self.0.as_handle()
    }

    /// Sets whether the processes are killed when the handle closes.
    ///
    /// In any case, one that crashes ends at once, and shows no dialog. And none may break away: Git's bash
    /// takes each of its children out of a job that allows that.
    pub(crate) fn set_kill_on_close(&self, kills: bool) -> io::Result<()> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
        if kills {
            limits.BasicLimitInformation.LimitFlags |= JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        }
        // SAFETY: this class takes this structure.
        checked(unsafe {
            SetInformationJobObject(
                self.0.as_raw_handle(),
                JobObjectExtendedLimitInformation,
                (&raw const limits).cast(),
                size_u32::<JOBOBJECT_EXTENDED_LIMIT_INFORMATION>(),
            )
        })
    }

    pub(crate) fn add(&self, process: &Process) -> io::Result<()> {
        // SAFETY: it takes only handles.
        checked(unsafe { AssignProcessToJobObject(self.0.as_raw_handle(), process.raw()) })
    }

    pub(crate) fn contains(&self, process: &Process) -> bool {
        let mut is_inside = 0;
        // SAFETY: the pointer is to a live integer, which stays 0 if the call fails.
        unsafe { IsProcessInJob(process.raw(), self.0.as_raw_handle(), &mut is_inside) };
        is_inside != 0
    }

    /// The pids of its processes, including those of the jobs inside it.
    pub(crate) fn pids(&self) -> io::Result<Vec<u32>> {
        const HEADER_WORDS: usize =
            std::mem::offset_of!(JOBOBJECT_BASIC_PROCESS_ID_LIST, ProcessIdList)
                / size_of::<usize>();

        let mut words = vec![0_usize; 64];
        loop {
            // SAFETY: the call writes no more than the size that it is given.
            let result = checked(unsafe {
                QueryInformationJobObject(
                    self.0.as_raw_handle(),
                    JobObjectBasicProcessIdList,
                    words.as_mut_ptr().cast(),
                    size_of_val(words.as_slice()) as u32,
                    ptr::null_mut(),
                )
            });
            match result {
                Ok(()) => break,
                Err(error) if is_error(&error, ERROR_MORE_DATA) => words.resize(words.len() * 4, 0),
                Err(error) => return Err(error),
            }
        }
        // SAFETY: the words begin with this structure, and have its alignment.
        let header = unsafe { words.as_ptr().cast::<JOBOBJECT_BASIC_PROCESS_ID_LIST>().read() };
        let pids = words[HEADER_WORDS..].iter().take(header.NumberOfProcessIdsInList as usize);
        Ok(pids.map(|&pid| pid as u32).collect())
    }

    /// The processor time of all the processes that were ever in it.
    pub(crate) fn cpu_time(&self) -> io::Result<Duration> {
        let mut info = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        // SAFETY: this class fills in this structure.
        checked(unsafe {
            QueryInformationJobObject(
                self.0.as_raw_handle(),
                JobObjectBasicAccountingInformation,
                (&raw mut info).cast(),
                size_u32::<JOBOBJECT_BASIC_ACCOUNTING_INFORMATION>(),
                ptr::null_mut(),
            )
        })?;
        Ok(ticks_to_time((info.TotalUserTime + info.TotalKernelTime).cast_unsigned()))
    }

    pub(crate) fn terminate(&self, exit_code: u32) -> io::Result<()> {
        // SAFETY: it takes only a handle and an integer.
        checked(unsafe { TerminateJobObject(self.0.as_raw_handle(), exit_code) })
    }
}
