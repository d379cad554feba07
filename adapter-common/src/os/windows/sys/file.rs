//! What std does not offer for an open file, or only on nightly Rust.

use std::fs::File;
use std::io;
use std::os::windows::io::{AsRawHandle, BorrowedHandle, IntoRawHandle};

use windows_sys::Win32::Foundation::{
    CloseHandle, HANDLE_FLAG_INHERIT, MAX_PATH, SetHandleInformation,
};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_BASIC_INFO, FileBasicInfo, FileNameInfo,
    GetFileInformationByHandle, GetFileInformationByHandleEx,
};
use windows_sys::Win32::System::Console::{STD_OUTPUT_HANDLE, SetStdHandle};

use super::{checked, size_u32};

fn information(file: BorrowedHandle<'_>) -> io::Result<BY_HANDLE_FILE_INFORMATION> {
    let mut info = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the pointer is to a live structure.
    checked(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut info) })?;
    Ok(info)
}

/// The numbers of a file's volume, and of the file in that.
pub(crate) fn file_id(file: BorrowedHandle<'_>) -> io::Result<(u32, u64)> {
    let info = information(file)?;
    let index = u64::from(info.nFileIndexHigh) << 32 | u64::from(info.nFileIndexLow);
    Ok((info.dwVolumeSerialNumber, index))
}

/// How many names a file has.
pub(crate) fn link_count(file: BorrowedHandle<'_>) -> io::Result<u32> {
    Ok(information(file)?.nNumberOfLinks)
}

/// When a file or its metadata last changed, as a `FILETIME`.
pub(crate) fn change_time(file: BorrowedHandle<'_>) -> io::Result<i64> {
    let mut info = FILE_BASIC_INFO::default();
    let buffer = (&raw mut info).cast();
    // SAFETY: the call writes no more than the size that it is given.
    checked(unsafe {
        GetFileInformationByHandleEx(
            file.as_raw_handle(),
            FileBasicInfo,
            buffer,
            size_u32::<FILE_BASIC_INFO>(),
        )
    })?;
    // FAT has no such time.
    Ok(info.ChangeTime.max(info.LastWriteTime))
}

/// The name of a pipe.
pub(crate) fn name_of(pipe: BorrowedHandle<'_>) -> io::Result<String> {
    /// `FILE_NAME_INFO`, with room for the name.
    #[repr(C)]
    struct NameInfo {
        bytes: u32,
        name: [u16; MAX_PATH as usize],
    }

    let mut info = NameInfo { bytes: 0, name: [0; MAX_PATH as usize] };
    let buffer = (&raw mut info).cast();
    // SAFETY: the call writes no more than the size that it is given.
    checked(unsafe {
        GetFileInformationByHandleEx(
            pipe.as_raw_handle(),
            FileNameInfo,
            buffer,
            size_u32::<NameInfo>(),
        )
    })?;
    Ok(String::from_utf16_lossy(&info.name[..info.bytes as usize / size_of::<u16>()]))
}

pub(crate) fn set_inheritable(handle: BorrowedHandle<'_>) -> io::Result<()> {
    // SAFETY: setting a flag touches no memory.
    checked(unsafe {
        SetHandleInformation(handle.as_raw_handle(), HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT)
    })
}

/// Lets the reader of our stdout see its end. Whatever is written later is dropped.
pub fn end_stdout() -> io::Result<()> {
    let old = io::stdout().as_raw_handle();
    // Without this, stderr would be closed too.
    if old == io::stderr().as_raw_handle() {
        return Ok(());
    }
    let null = File::options().write(true).open("NUL")?;
    // SAFETY: neither call touches memory. std looks the handle up for each write, so it keeps no copy.
    checked(unsafe { SetStdHandle(STD_OUTPUT_HANDLE, null.into_raw_handle()) })?;
    // SAFETY: as above.
    checked(unsafe { CloseHandle(old) })
}
