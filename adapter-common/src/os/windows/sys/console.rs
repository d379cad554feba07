//! Internal: this process's console.

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle};

use windows_sys::Win32::Globalization::{CP_OEMCP, MultiByteToWideChar};
use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, GenerateConsoleCtrlEvent, GetConsoleMode, GetConsoleOutputCP,
    GetConsoleProcessList, SetConsoleMode,
};
pub use windows_sys::Win32::System::Console::{
    ENABLE_ECHO_INPUT, ENABLE_LINE_INPUT, ENABLE_VIRTUAL_TERMINAL_PROCESSING,
};

use super::checked;

/// The processes that are attached to it. There are none if this process has no console.
pub fn pids() -> Vec<u32> {
    let mut pids = vec![0; 64];
    loop {
        // SAFETY: the call writes at most as many pids as it is told, and returns how many there are.
        let count = unsafe { GetConsoleProcessList(pids.as_mut_ptr(), pids.len() as u32) } as usize;
        let has_all = count <= pids.len();
        pids.resize(count, 0);
        if has_all {
            return pids;
        }
    }
}

/// Sends Ctrl-Break to a process group, whose leader must be alive and attached to it. For any other number,
/// some consoles signal all their processes.
pub(crate) fn send_break(group: u32) -> io::Result<()> {
    assert_ne!(group, 0, "that would reach every process of the console");
    // SAFETY: it takes only integers.
    checked(unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, group) })
}

/// Decodes text in its code page. Without a console, that is the code page which a new one gets.
pub fn decode(bytes: &[u8]) -> String {
    // SAFETY: it takes no argument.
    let code_page = match unsafe { GetConsoleOutputCP() } {
        0 => CP_OEMCP,
        code_page => code_page,
    };
    // No code page makes more than one unit of a byte.
    let len = i32::try_from(bytes.len()).unwrap_or(i32::MAX);
    let mut units = vec![0; bytes.len()];
    // SAFETY: both buffers have at least `len` elements.
    let count =
        unsafe { MultiByteToWideChar(code_page, 0, bytes.as_ptr(), len, units.as_mut_ptr(), len) };
    String::from_utf16_lossy(&units[..count as usize])
}

/// The `ENABLE_` flags of a stream, which must be a console.
pub fn mode(stream: impl AsHandle) -> io::Result<u32> {
    let mut mode = 0;
    // SAFETY: the pointer is to a live integer.
    checked(unsafe { GetConsoleMode(stream.as_handle().as_raw_handle(), &mut mode) })?;
    Ok(mode)
}

/// Sets those flags.
pub fn set_mode(stream: impl AsHandle, mode: u32) -> io::Result<()> {
    // SAFETY: it takes only a handle and an integer.
    checked(unsafe { SetConsoleMode(stream.as_handle().as_raw_handle(), mode) })
}
