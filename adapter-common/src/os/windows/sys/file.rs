//! What std does not tell of an open file, or only on nightly Rust.

use std::io;
use std::os::windows::io::{AsRawHandle, BorrowedHandle};

use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, MAX_PATH, SetHandleInformation};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FileNameInfo, GetFileInformationByHandle,
    GetFileInformationByHandleEx,
};

use super::{checked, size_u32};

/// The numbers of a file's volume, and of the file in that.
pub(crate) fn file_id(file: BorrowedHandle<'_>) -> io::Result<(u32, u64)> {
    let mut info = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the pointer is to a live structure.
    checked(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut info) })?;
    let index = u64::from(info.nFileIndexHigh) << 32 | u64::from(info.nFileIndexLow);
    Ok((info.dwVolumeSerialNumber, index))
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
