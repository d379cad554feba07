//! `unwedge guard`, before a server that misbehaves on request.

mod answers;
mod leaving;
mod liveness;
mod passing;
mod restarts;
mod telling;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::client::{Client, Generation};
use crate::common::{Sandbox, eventually};

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
const UNRULY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/guard/unruly.py");

impl Sandbox {
    fn guard_command(&self, flags: &[&str]) -> Command {
        let mut command = self.unwedge(&["guard"]);
        command.args(flags).args(["--", "python3", UNRULY]).env("TMPDIR", self.home());
        command
    }

    fn guard(&self, flags: &[&str]) -> Client {
        self.guard_speaking(Generation::Handshake, flags)
    }

    fn guard_speaking(&self, generation: Generation, flags: &[&str]) -> Client {
        self.mcp_from(generation, &mut self.guard_command(flags))
    }

    /// Sets the code that each server runs as it starts.
    fn run_at_server_start(&self, code: &str) {
        fs::write(self.home().join("at_start"), code).unwrap();
    }

    fn lines(&self, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.home().join(file)).unwrap_or_default();
        text.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(Into::into)
            .collect()
    }

    /// What the servers have read with this method.
    fn got(&self, method: &str) -> Vec<Value> {
        let all = self.lines("got").into_iter().map(|line| line.parse::<Value>().unwrap());
        all.filter(|message| message["method"] == method).collect()
    }

    #[track_caller]
    fn await_got(&self, method: &str) -> Value {
        eventually(&format!("a server reads {method}"), || self.got(method).pop())
    }

    #[track_caller]
    fn await_starts(&self, count: usize) {
        eventually("a server starts", || (self.lines("starts").len() >= count).then_some(()));
    }
}
