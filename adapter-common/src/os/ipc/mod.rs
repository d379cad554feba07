//! What a broker and its clients need from the system. The items below are the whole interface:
//! this version uses Unix sockets and `flock`, and one for Windows could use named pipes.
//!
//! | To | Use |
//! | --- | --- |
//! | Listen at a path, and accept clients | [`Listener`] |
//! | Connect, and learn who is at the other end | [`Stream`] |
//! | Read and write on a runtime | [`Connection`] |
//! | Admit one broker to a folder | [`FileLock`], [`is_locked`] |
//! | Keep other users out | [`private_file`], [`create_private_folder`], [`folder_owner`] |
//! | Delete a file on exit, unless it has been replaced | [`OwnedFile`] |
//! | Show that the holder of a slot lives | [`LeaseFile`], [`lease_state`] |
//! | Learn that a folder's files are being deleted | [`FolderWatch`] |
//! | Start a broker that outlives its client, and read its log | [`spawn_detached`], [`read_from_offset`] |
//! | Check a process id that a client has given | [`is_client_alive`] |
//!
//! These are only mechanisms. When to use them, and what to do if they fail, is decided in
//! `broker`, `client` and `place`.
//!
//! [`socket`] is not part of the interface. It is visible so that `os::tree` can write to a
//! keeper without raising SIGPIPE.

// Without the `broker` feature, only `Place` and the runs use this module.
#![cfg_attr(not(feature = "broker"), allow(unused_imports))]

mod connection;
mod files;
mod lease;
mod listener;
mod lock;
mod process;
pub(crate) mod socket;
mod watch;

pub(crate) use self::connection::{
    Connection, MAX_SOCKET_PATH_BYTES, Stream, is_denied_by_sandbox,
};
pub(crate) use self::files::{
    FolderOwner, OwnedFile, create_private_folder, create_private_folder_all, folder_owner,
    make_folder_private, private_file, read_from_offset, sync_folder,
};
pub(crate) use self::lease::{LeaseFile, LeaseState, SharedLease, lease_state};
pub(crate) use self::listener::{Listener, is_out_of_descriptors};
pub(crate) use self::lock::{FileLock, is_locked};
pub(crate) use self::process::{is_client_alive, spawn_detached};
pub(crate) use self::watch::FolderWatch;
