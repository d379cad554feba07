//! `posix_spawn`. std needs a hook to set a session or to reset signals, and forks if it has one,
//! which is 70 times slower from a host of 2 GiB.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::{io, mem, ptr};

use libc::{c_char, c_int, posix_spawn_file_actions_t as Actions, posix_spawnattr_t as Attributes};
use rustix::process::Pid;

/// A process to start with no signal blocked or ignored, as the leader of a new group.
pub(crate) struct Spawn<'a> {
    pub(crate) file: &'a Path,
    /// With the program's name first.
    pub(crate) args: Vec<&'a OsStr>,
    pub(crate) vars: Vec<(OsString, OsString)>,
    pub(crate) folder: Option<&'a Path>,
    pub(crate) streams: [BorrowedFd<'a>; 3],
    /// Whether it leads a new session too.
    pub(crate) new_session: bool,
}

type AddChdir = unsafe extern "C" fn(*mut Actions, *const c_char) -> c_int;

/// It came with glibc 2.29, and linking to it would shut out older ones.
static ADD_CHDIR: LazyLock<Option<AddChdir>> = LazyLock::new(|| {
    // SAFETY: a symbol of this name has this type, and null is `None`.
    unsafe {
        let symbol =
            libc::dlsym(libc::RTLD_DEFAULT, c"posix_spawn_file_actions_addchdir_np".as_ptr());
        mem::transmute::<*mut libc::c_void, Option<AddChdir>>(symbol)
    }
});

impl Spawn<'_> {
    /// `None` if the C library is too old, or a string holds a NUL, which std has words for.
    pub(crate) fn start(self) -> Option<io::Result<Pid>> {
        let add_chdir = (*ADD_CHDIR)?;
        let text = |text: &OsStr| CString::new(text.as_bytes()).ok();
        let var = |(name, value): &(OsString, OsString)| text(&[&**name, value].join("=".as_ref()));
        let args: Vec<_> = self.args.into_iter().map(text).collect::<Option<_>>()?;
        let vars: Vec<_> = self.vars.iter().map(var).collect::<Option<_>>()?;
        let file = text(self.file.as_ref())?;
        let folder = self.folder.map_or(Some(None), |folder| text(folder.as_ref()).map(Some))?;
        let [argv, envp] = [&args, &vars].map(|texts| {
            Vec::from_iter(texts.iter().map(|it| it.as_ptr().cast_mut()).chain([ptr::null_mut()]))
        });
        let leads = if self.new_session {
            libc::POSIX_SPAWN_SETSID as _
        } else {
            libc::POSIX_SPAWN_SETPGROUP
        };
        let flags = leads | libc::POSIX_SPAWN_SETSIGMASK | libc::POSIX_SPAWN_SETSIGDEF;
        let checked =
            |error| if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) };
        let mut pid = 0;
        // SAFETY: both structures are initialised before use, which cannot fail on Linux, and are
        // destroyed once. Every string outlives the call, and both lists end with null.
        let started = unsafe {
            let (mut actions, mut attributes): (Actions, Attributes) = mem::zeroed();
            libc::posix_spawn_file_actions_init(&mut actions);
            libc::posix_spawnattr_init(&mut attributes);
            // `sigfillset` leaves out glibc's own two, which the child would then ignore.
            let (none, mut all): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
            ptr::write_bytes(&mut all, 0xFF, 1);
            let mut start = || {
                for (to, stream) in (0..).zip(self.streams) {
                    checked(libc::posix_spawn_file_actions_adddup2(
                        &mut actions,
                        stream.as_raw_fd(),
                        to,
                    ))?;
                }
                folder
                    .iter()
                    .try_for_each(|folder| checked(add_chdir(&mut actions, folder.as_ptr())))?;
                checked(libc::posix_spawnattr_setsigmask(&mut attributes, &none))?;
                checked(libc::posix_spawnattr_setsigdefault(&mut attributes, &all))?;
                checked(libc::posix_spawnattr_setflags(&mut attributes, flags as _))?;
                checked(libc::posix_spawn(
                    &mut pid,
                    file.as_ptr(),
                    &actions,
                    &attributes,
                    argv.as_ptr(),
                    envp.as_ptr(),
                ))
            };
            let started = start();
            libc::posix_spawnattr_destroy(&mut attributes);
            libc::posix_spawn_file_actions_destroy(&mut actions);
            started
        };
        Some(started.and_then(|()| Pid::from_raw(pid).ok_or_else(|| io::ErrorKind::Other.into())))
    }
}
