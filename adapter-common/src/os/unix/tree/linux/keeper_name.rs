//! The keeper's name in lists of processes. Scans recognise a keeper by that name.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::process::getpid;

use super::stat::Stat;

/// The name has no `unwedge` in it, so that `pkill unwedge` leaves the keeper to do its work. No file
/// can have a slash in its name, so no program gets this name by chance.
pub(crate) const KEEPER_NAME: &CStr = c"run/keeper";

/// Gives this process the keeper's name, so that whoever kills the host by name misses the keeper.
///
/// The name also overwrites this process's arguments, so nothing may read those afterwards.
pub(crate) fn rename_this_process() -> io::Result<()> {
    rustix::thread::set_name(KEEPER_NAME)?;
    overwrite_arguments(KEEPER_NAME.to_bytes())
}

/// Makes `title` all that lists of processes show of this process's command line.
pub(crate) fn overwrite_arguments(title: &[u8]) -> io::Result<()> {
    let stat = Stat::of(getpid()).ok_or(io::ErrorKind::NotFound)?;
    let addresses = stat.argument_addresses;
    let room = addresses.end.saturating_sub(addresses.start) as usize;

    // The last byte must stay NUL, or the kernel shows the environment as part of the command line.
    let mut title = title.to_vec();
    title.truncate(room.saturating_sub(1));
    title.resize(room, 0);

    let own_memory = File::options().write(true).open("/proc/self/mem")?;
    own_memory.write_all_at(&title, addresses.start)
}
