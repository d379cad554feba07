//! Who owns a pipe or a folder, and keeping other users out of one.

use std::ffi::c_void;
use std::os::windows::io::{AsRawHandle, BorrowedHandle};
use std::path::Path;
use std::{io, ptr, slice};

use windows_sys::Win32::Foundation::{HANDLE, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, GetSecurityInfo,
    SDDL_REVISION_1, SE_FILE_OBJECT, SetNamedSecurityInfoW,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetFileSecurityW, GetSecurityDescriptorDacl, GetTokenInformation,
    OWNER_SECURITY_INFORMATION, PROTECTED_DACL_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES,
    SetFileSecurityW, TOKEN_USER, TokenUser,
};

use super::{checked, checked_code, size_u32, to_wide_string};

/// The handle that always stands for this process's token.
const OWN_TOKEN: HANDLE = ptr::without_provenance_mut(-4_isize as usize);

/// The owner of whatever an elevated process creates. Its members can read anything anyway.
const ADMINISTRATORS: &str = "S-1-5-32-544";

/// Memory that the system has allocated for us.
struct Allocation(*mut c_void);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the address is null, or from a function that asks for it to be freed in this way.
        unsafe { LocalFree(self.0) };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    ThisUser,
    /// With the last number of that account's id.
    Other(u32),
}

pub(crate) fn owner_of(object: BorrowedHandle<'_>) -> io::Result<Owner> {
    let mut descriptor = Allocation(ptr::null_mut());
    let mut sid = ptr::null_mut();
    // SAFETY: the pointers for what is not asked for may be null. `sid` then points into `descriptor`.
    let owner = unsafe {
        checked_code(GetSecurityInfo(
            object.as_raw_handle(),
            SE_FILE_OBJECT,
            OWNER_SECURITY_INFORMATION,
            &mut sid,
            ptr::null_mut(),
            ptr::null_mut(),
            ptr::null_mut(),
            &mut descriptor.0,
        ))?;
        sid_as_text(sid)?
    };
    if owner == this_user()? || owner == ADMINISTRATORS {
        return Ok(Owner::ThisUser);
    }
    let number = owner.rsplit('-').next().and_then(|number| number.parse().ok());
    number.map(Owner::Other).ok_or_else(|| io::Error::other(format!("its owner is {owner}")))
}

/// Gives a file, or a folder with all that is or will be in it, to this user alone.
pub(crate) fn make_private(path: &Path) -> io::Result<()> {
    let descriptor = PrivateDescriptor::parse(&format!("D:P(A;OICI;FA;;;{})", this_user()?))?;
    let path = to_wide_string(path)?;
    let mut list = ptr::null_mut();
    // SAFETY: `list` points into `descriptor`, which outlasts both calls. What is not set may be null.
    unsafe {
        checked(GetSecurityDescriptorDacl(descriptor.0.0, &mut 0, &mut list, &mut 0))?;
        checked_code(SetNamedSecurityInfoW(
            path.as_ptr(),
            SE_FILE_OBJECT,
            DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION,
            ptr::null_mut(),
            ptr::null_mut(),
            list,
            ptr::null(),
        ))
    }
}

/// Internal: gives a file the access list of another.
pub fn copy_access_list(from: &Path, to: &Path) -> io::Result<()> {
    /// An access list has at most 64 KiB, and its descriptor a small header.
    const MAX_BYTES: usize = 66 << 10;

    let (from, to) = (to_wide_string(from)?, to_wide_string(to)?);
    let mut buffer = vec![0_u64; MAX_BYTES / size_of::<u64>()];
    let descriptor = buffer.as_mut_ptr().cast();
    // SAFETY: both paths end with a NUL, and the first call fills in at most `MAX_BYTES` for the second.
    unsafe {
        checked(GetFileSecurityW(
            from.as_ptr(),
            DACL_SECURITY_INFORMATION,
            descriptor,
            MAX_BYTES as u32,
            &mut 0,
        ))?;
        checked(SetFileSecurityW(to.as_ptr(), DACL_SECURITY_INFORMATION, descriptor))
    }
}

/// A security descriptor that gives all access to this user, and none to any other.
pub(super) struct PrivateDescriptor(Allocation);

impl PrivateDescriptor {
    pub(super) fn for_pipe() -> io::Result<Self> {
        let user = this_user()?;
        Self::parse(&format!("O:{user}D:P(A;;FA;;;{user})"))
    }

    fn parse(text: &str) -> io::Result<Self> {
        let text = to_wide_string(text)?;
        let mut descriptor = Allocation(ptr::null_mut());
        // SAFETY: the text ends with a NUL, and the size need not be asked for.
        checked(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                text.as_ptr(),
                SDDL_REVISION_1,
                &mut descriptor.0,
                ptr::null_mut(),
            )
        })?;
        Ok(Self(descriptor))
    }

    /// The result points into `self`.
    pub(super) fn attributes(&self) -> SECURITY_ATTRIBUTES {
        SECURITY_ATTRIBUTES {
            nLength: size_u32::<SECURITY_ATTRIBUTES>(),
            lpSecurityDescriptor: self.0.0,
            bInheritHandle: 0,
        }
    }
}

/// The id of this process's user, such as `S-1-5-21-…-1001`.
fn this_user() -> io::Result<String> {
    /// A `TOKEN_USER`, and room for the longest id, to which it points.
    #[repr(C)]
    struct UserInfo {
        user: TOKEN_USER,
        room: [u32; 17],
    }

    let mut info = UserInfo { user: TOKEN_USER::default(), room: [0; 17] };
    // SAFETY: the call writes no more than the size that it is given, and `info` outlasts the use of its id.
    unsafe {
        let buffer = (&raw mut info).cast();
        checked(GetTokenInformation(OWN_TOKEN, TokenUser, buffer, size_u32::<UserInfo>(), &mut 0))?;
        sid_as_text(info.user.User.Sid)
    }
}

/// # Safety
///
/// `sid` must point to an id, or be null, for which this fails.
unsafe fn sid_as_text(sid: PSID) -> io::Result<String> {
    let mut text = ptr::null_mut();
    // SAFETY: on success, `text` is a string for us to free.
    unsafe {
        checked(ConvertSidToStringSidW(sid, &mut text))?;
        Ok(take_text(text))
    }
}

/// # Safety
///
/// `text` must end with a NUL, and be an [`Allocation`].
unsafe fn take_text(text: *mut u16) -> String {
    let _allocation = Allocation(text.cast());
    let mut len = 0;
    // SAFETY: nothing past the NUL is read.
    unsafe {
        while *text.add(len) != 0 {
            len += 1;
        }
        String::from_utf16_lossy(slice::from_raw_parts(text, len))
    }
}

#[cfg(test)]
mod tests {
    use windows_sys::Win32::Security::Authorization::ConvertSecurityDescriptorToStringSecurityDescriptorW;

    use super::super::{Access, Pipe, create_pipe};
    use super::*;

    fn access_list(object: BorrowedHandle<'_>) -> String {
        let mut descriptor = Allocation(ptr::null_mut());
        let mut text = ptr::null_mut();
        let (none, no_list) = (ptr::null_mut(), ptr::null_mut());
        let wanted = DACL_SECURITY_INFORMATION;
        // SAFETY: as in `owner_of`.
        unsafe {
            let handle = object.as_raw_handle();
            let to = &mut descriptor.0;
            checked_code(GetSecurityInfo(
                handle,
                SE_FILE_OBJECT,
                wanted,
                none,
                none,
                no_list,
                no_list,
                to,
            ))
            .unwrap();
            checked(ConvertSecurityDescriptorToStringSecurityDescriptorW(
                descriptor.0,
                SDDL_REVISION_1,
                wanted,
                &mut text,
                ptr::null_mut(),
            ))
            .unwrap();
            take_text(text)
        }
    }

    #[test]
    fn a_brokers_pipe_admits_only_its_user() {
        let name = format!(r"\\.\pipe\unwedge-test-{}", uuid::Uuid::new_v4());
        let _server = create_pipe(name.as_ref(), Access::Clients).unwrap();
        let client = Pipe::open(name.as_ref()).unwrap();
        assert_eq!(owner_of(client.as_handle()).unwrap(), Owner::ThisUser);

        // The built-in administrator is shown by a short name.
        let list = access_list(client.as_handle());
        let entries: Vec<&str> = list.split('(').skip(1).collect();
        let own_entries = [format!("A;;FA;;;{})", this_user().unwrap()), "A;;FA;;;LA)".into()];
        assert!(entries.len() == 1 && own_entries.iter().any(|own| own == entries[0]), "{list}");
    }
}
