//! A run's process tree: the child, and all that the child starts.
//!
//! # The interface
//!
//! The rest of the crate reaches a run's processes only through the items that this module exports. The
//! main one is [`Tree`]:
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
//! [`ancestry`] concerns the host as a whole.
//!
//! # How it works
//!
//! The *host* is the process that runs this library. Each of its runs has a [`Mark`], by which the system
//! finds the run's processes. The core's `TreeTracker` freezes and signals them. If the host dies, its
//! *keeper* ends each run that was open. On Unix that is a process, and on Windows the kernel.
//!
//! A *daemon* is a descendant that has detached fully, so that only the mark leads to it. The `Reach`
//! that many functions here take says whether daemons are signalled and waited for with the other
//! processes (`Reach::All`), or are left alone (`Reach::Attached`).
//!
//! | Module | Owns |
//! | --- | --- |
//! | [`run`] | A `Tree`: the parts below, from the child's start until the run finishes |
//! | [`program`] | What to start |
//! | [`record`], [`mark`] | The plain data by which a run's processes can be found |
//! | [`driver`] | The tracker's steps, against the real process table. They may block. |
//! | [`why`] | The taking of a diagnosis |
//! | [`handoff`] | All that passes between the run and the thread that takes those steps |
//! | [`native`] | What a system supplies: the child, the process table and the keeper |

pub mod ancestry;
pub(super) mod driver;
mod handle;
mod handoff;
mod jobs;
mod kept;
mod mark;
mod program;
pub(super) mod record;
mod run;
mod why;

pub use self::handle::TreeHandle;
pub(crate) use self::handoff::TreeStatus;
pub use self::jobs::Jobs;
pub(crate) use self::kept::KeptProcesses;
pub(crate) use self::mark::Mark;
pub use self::native::PrivateFolder;
pub use self::native::lookup::{executable_at, is_executable};
#[cfg(unix)]
pub use self::native::{HAS_LINUX_AIDS, adopts_orphans, reap_orphans, replace_command_line};
pub(crate) use self::native::{SystemKind, signal_of};
pub(crate) use self::program::{ChildStreams, Program, Stdin};
pub(crate) use self::run::{OutputIds, Tree, TreeOptions};
pub(super) use self::why::unobserved;
pub(crate) use self::why::{Effort, diagnose_descendants};
use super::native::tree as native;
