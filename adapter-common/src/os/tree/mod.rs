//! A run's process tree: the child, and all that the child starts.
//!
//! # The interface
//!
//! The rest of the crate reaches a run's processes only through the items that this module exports,
//! so those are all that a port to another operating system has to supply. The main one is [`Tree`]:
//!
//! | To | Use |
//! | --- | --- |
//! | Start a child inside a new tree | [`TreeOptions::prepare`], then [`Tree::start`] with a [`Program`] |
//! | Hear of the child's exit | [`Tree::poll_exit`], then [`Tree::handle_exit`] |
//! | Signal all its processes | [`Tree::begin`], [`Tree::resume`], [`Tree::abort`] |
//! | Tell what they are waiting for | [`Tree::diagnose`], [`TreeHandle`], [`diagnose_descendants`] |
//! | Tell when it is empty | [`Tree::poll_status`] |
//! | List what is left | [`Tree::close`] |
//! | End what is left, after the run | [`KeptProcesses`], [`Jobs`] |
//! | Give it files that cannot outlast the host | [`PrivateFolder`] |
//!
//! Three things concern the host as a whole: [`reap_orphans`], [`without_reaping_orphans`] and [`ancestry`].
//!
//! # How it works on Unix
//!
//! The *host* is the process that runs this library. It gives each child that it starts a [`Mark`],
//! which the child's descendants inherit. The core's `TreeTracker` finds them by that mark and by their
//! links to the child, freezes them and signals them. If the host dies, its [`keeper`] runs the same
//! tracker for each run that was open.
//!
//! A *daemon* is a descendant that has detached fully, so that only the mark leads to it. The `Reach`
//! that many functions here take says whether daemons are signalled and waited for with the other
//! processes (`Reach::All`), or are left alone (`Reach::Attached`).
//!
//! | Module | Owns |
//! | --- | --- |
//! | [`run`] | A `Tree`: the parts below, from the child's start until the run finishes |
//! | [`program`], [`launch`] | What to start, and starting it |
//! | [`child`], [`reaping`] | The child's pid, process group and exit status, under one lock |
//! | [`record`], [`mark`] | The plain data by which a run's processes can be found |
//! | [`driver`], [`table`] | The tracker's steps, against the real process table. They may block. |
//! | [`why`] | The taking of a diagnosis |
//! | [`handoff`] | All that passes between the run and the thread that takes those steps |
//! | [`keeper`] | The process that outlives the host, and ends the host's runs |
//! | [`system`], `linux` | What differs between one Unix and another |
//!
//! Another Unix, such as macOS, only has to implement the two traits in [`system`].

pub mod ancestry;
mod child;
mod driver;
mod handle;
mod handoff;
mod jobs;
mod keeper;
mod kept;
mod launch;
#[cfg(target_os = "linux")]
mod linux;
mod mark;
mod pids;
mod private_folder;
mod program;
mod reaping;
mod record;
mod run;
mod system;
mod table;
mod why;

pub use self::handle::TreeHandle;
pub(crate) use self::handoff::TreeStatus;
pub use self::jobs::Jobs;
pub(crate) use self::kept::KeptProcesses;
pub(crate) use self::launch::{ChildStreams, Stdin};
pub(crate) use self::mark::Mark;
pub use self::private_folder::PrivateFolder;
pub(crate) use self::program::Program;
pub use self::reaping::reap_orphans;
pub(crate) use self::reaping::without_reaping_orphans;
pub(crate) use self::run::{OutputIds, Tree, TreeOptions};
pub(crate) use self::system::{Effort, System, SystemKind};
pub(crate) use self::why::diagnose_descendants;

/// Internal: makes `title` all that other processes see of this one's command line. Nothing may read its
/// arguments afterwards.
pub fn replace_command_line(title: &[u8]) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    return linux::keeper_name::overwrite_arguments(title);
    #[cfg(not(target_os = "linux"))]
    Err(std::io::Error::other(format!("this system cannot show {} instead", title.escape_ascii())))
}
