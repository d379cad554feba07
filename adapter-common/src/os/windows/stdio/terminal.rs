//! A child cannot have a terminal on Windows, so these types have no values.

use std::io;
use std::os::windows::io::OwnedHandle;

use unwedge_core::Instant;
use unwedge_core::run::internal::Pipe as PipeId;

use crate::os::stdio::TerminalSize;
use crate::os::sys::Pipe;

pub(crate) enum Terminal {}

impl Terminal {
    pub(crate) fn open(_size: TerminalSize) -> io::Result<(Self, OwnedHandle)> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a child cannot have a terminal on Windows"))
    }

    pub(crate) fn duplicate(&self) -> io::Result<Pipe> {
        match *self {}
    }

    pub(crate) fn typist(&self) -> io::Result<(Pipe, Typist)> {
        match *self {}
    }

    pub(crate) fn id(&self) -> Option<PipeId> {
        match *self {}
    }

    pub(crate) fn resize(&self, _size: TerminalSize) {
        match *self {}
    }

    pub(crate) fn close_child_side(&mut self) {
        match *self {}
    }

    pub(crate) fn raw_interrupt_key(&self) -> Option<u8> {
        match *self {}
    }

    pub(crate) fn interrupt(&self) {
        match *self {}
    }

    pub(crate) fn repeat_eof(&mut self) -> Instant {
        match *self {}
    }

    pub(crate) fn type_key(&self, _key: u8) {
        match *self {}
    }
}

pub(crate) enum Typist {}

impl Typist {
    pub(crate) fn write(&mut self, _our_side: &Pipe, _bytes: &[u8]) -> io::Result<usize> {
        match *self {}
    }
}
