//! Starting a broker's process.

use std::fs::File;
use std::io;
use std::process::Command;

use crate::os::windows::tree;

pub(crate) fn spawn_detached(command: Command, stderr: Option<File>) -> io::Result<()> {
    tree::spawn_detached(command, None, stderr.map(Into::into))
}
