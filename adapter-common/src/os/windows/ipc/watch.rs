//! No folder is watched on Windows. A broker checks its own at an interval instead.

use std::convert::Infallible;
use std::io;
use std::marker::PhantomData;
use std::path::Path;
use std::task::Context;

#[derive(Debug)]
pub(crate) struct FolderWatch<R>(Infallible, PhantomData<R>);

impl<R> FolderWatch<R> {
    pub(crate) fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn add(&self, _path: &Path) -> io::Result<()> {
        match self.0 {}
    }

    pub(crate) fn take_changes(&self, _cx: &mut Context<'_>) -> bool {
        match self.0 {}
    }
}
