//! A server process, and what the scheduler has counted for it.

use std::fs;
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

    /// User and system time, of all its threads.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.schedstat(0))
    }

    pub fn times_scheduled(&self) -> u64 {
        self.schedstat(2)
    }

    fn schedstat(&self, field: usize) -> u64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        let stats = threads
            .map(|thread| fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap());
        stats.map(|line| line.split_whitespace().nth(field).unwrap().parse::<u64>().unwrap()).sum()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
