//! What a broker and its clients need from the system. The items below are the whole interface. A *socket*
//! is a Unix socket, or on Windows a named pipe.
//!
//! | To | Use |
//! | --- | --- |
//! | Listen at a path, and accept clients | [`socket_of`], [`Listener`] |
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

// Without the `broker` feature, only `Place` and the runs use this module.
#![cfg_attr(not(feature = "broker"), allow(unused_imports))]

mod connection;
mod files;
mod lease;

pub(crate) use self::connection::{Connection, PeerProcess, Stream};
pub(crate) use self::files::{FolderOwner, OwnedFile, read_from_offset};
pub(crate) use self::lease::{LeaseFile, LeaseState, SharedLease, lease_state};
pub use self::native::files::{
    FileId, change_time, create_private_temp_folder, has_hard_links, is_own_folder,
    open_without_waiting, private_file, sync_folder,
};
pub(crate) use self::native::files::{
    create_private_folder, create_private_folder_all, folder_owner, make_folder_private,
};
pub(crate) use self::native::listener::{Listener, SocketFile, is_out_of_descriptors};
pub(crate) use self::native::lock::is_locked;
pub use self::native::lock::{FileLock, make_inheritable};
pub(crate) use self::native::process::spawn_detached;
pub use self::native::socket::recv;
pub(crate) use self::native::socket::{MAX_SOCKET_PATH_BYTES, is_denied_by_sandbox, socket_of};
pub(crate) use self::native::watch::FolderWatch;
use super::native::ipc as native;
pub(crate) use super::tree::ancestry::is_client_alive;
