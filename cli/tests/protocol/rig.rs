//! A real broker in a sandbox, and sessions on it.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::client::{Client, register};
use crate::common::{Process, Sandbox, UNWEDGE};
use crate::pattern::merged;

/// `--pi`, without the idle exit that a loaded machine could set off.
pub const PI: &[&str] = &["--pi", "--exit-when-idle", "1h"];

pub struct Rig {
    pub broker: Process,
    pub sandbox: Sandbox,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(&[])
    }

    pub fn with(flags: &[&str]) -> Self {
        Self::inside(Sandbox::new(), flags)
    }

    pub fn inside(sandbox: Sandbox, flags: &[&str]) -> Self {
        Self { broker: sandbox.broker(flags), sandbox }
    }

    /// A broker that a shell starts after running `setup`.
    pub fn after(setup: &str, flags: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        let script = format!(r#"{setup}; exec "$0" broker "$@""#);
        let broker =
            sandbox.broker_from(sandbox.command("sh").args(["-c", &script, UNWEDGE]).args(flags));
        Self { broker, sandbox }
    }

    pub fn stop(&mut self, signal: Signal) {
        self.broker.signal(signal);
        self.broker.finish();
    }

    pub fn start(&mut self) {
        self.broker = self.sandbox.broker(&[]);
    }

    pub fn restart(&mut self, signal: Signal) {
        self.stop(signal);
        self.start();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.dir().join(name)
    }

    /// The files of queued mail, oldest first.
    pub fn mail_files(&self) -> Vec<PathBuf> {
        let mut files = tree(&self.path("mail"));
        files.retain(|file| file.extension().is_some_and(|it| it == "json"));
        files
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.sandbox.socket())
    }

    /// A connection that has sent `frame`, and has read nothing.
    pub fn open(&self, frame: impl ToString) -> Client {
        let frame = frame.to_string();
        let client = self.connect();
        client.put(frame);
        client
    }

    /// A session with this id and name, whose `register` frame is changed by `patch`.
    #[track_caller]
    pub fn join_with(&self, id: &str, patch: Value) -> Client {
        let mut client = self.open(register(id, patch));
        client.expect(json!({"type": "registered", "sessionId": id}));
        client
    }

    #[track_caller]
    pub fn join(&self, id: &str) -> Client {
        self.join_with(id, json!({}))
    }

    /// A session that has opted in to our additions.
    #[track_caller]
    pub fn ours(&self, id: &str, patch: Value) -> Client {
        let mut client =
            self.open(merged(register(id, json!({"features": ["unwedge-v1"]})), patch));
        client.opted_in = true;
        client.take(&["registered"]);
        client
    }

    #[track_caller]
    pub fn named(&self, id: &str, name: &str) -> Client {
        self.join_with(id, json!({"session": {"name": name}}))
    }

    #[track_caller]
    pub fn scoped(&self, id: &str, scope: &str) -> Client {
        self.join_with(id, json!({"scopeId": scope}))
    }
}

/// A new broker with the sessions `a`, `b`, and so on, none of which has unread frames.
pub fn sessions<const N: usize>() -> (Rig, [Client; N]) {
    sessions_on(Rig::new())
}

pub fn sessions_on<const N: usize>(rig: Rig) -> (Rig, [Client; N]) {
    let mut clients = std::array::from_fn(|index| rig.join(&"abcdefgh"[index..=index]));
    clients.iter_mut().for_each(Client::quiet);
    (rig, clients)
}

/// Every file and folder under `folder`, sorted.
pub fn tree(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries.flat_map(|path| [tree(&path), vec![path]]).flatten().collect();
    paths.sort();
    paths
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Lets the tests hold thousands of sockets.
#[cfg(target_os = "linux")]
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum }).unwrap();
}
