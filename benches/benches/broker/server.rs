//! A server process in a private folder.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub struct Server {
    child: Child,
    folder: TempDir,
}

impl Server {
    /// `command` is given a private folder.
    pub fn start(command: impl FnOnce(&Path) -> Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = command(folder.path());
        let child = command.stderr(Stdio::null()).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")),
            folder,
        }
    }

    /// Tries `connect` on its folder until the server is up.
    pub fn reach<T>(&self, connect: impl Fn(&Path) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(connection) = connect(self.folder.path()) {
                return connection;
            }
            assert!(started.elapsed() < Duration::from_secs(60), "the server did not come up");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
