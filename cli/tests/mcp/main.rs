//! `unwedge mcp`, `guard` and `tools check`, driven as a client would: JSON-RPC over stdio.

#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;

mod activities;
mod asks;
mod budgets;
mod calls;
mod client;
mod conversations;
mod examples;
mod files;
mod folder;
mod guard;
mod installing;
mod keeping;
mod leaving;
mod parents;
mod settings;
mod setup;
mod stored;
mod strain;
mod truth;
mod waking;

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use self::common::{Sandbox, eventually, state};

/// Panics unless the text holds each of the pieces.
#[track_caller]
fn has(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "{piece:?} is not in {text:?}");
    }
}

fn shell(name: &str, code: &str) -> Value {
    json!({"name": name, "description": "A test tool", "handler_code": code})
}

/// `tool`, with more fields.
fn with(mut tool: Value, fields: Value) -> Value {
    tool.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    tool
}

impl Sandbox {
    /// Writes a file into `tools/`.
    fn put(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home().join("tools").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // In one step, since a server may be looking.
        fs::write(self.home().join("draft"), content).unwrap();
        fs::rename(self.home().join("draft"), &path).unwrap();
        path
    }

    fn with_tools(tools: &[Value]) -> Self {
        let sandbox = Self::new();
        sandbox.put("all.json", json!(tools).to_string());
        sandbox
    }

    /// Waits for a handler to write a whole line to this file.
    #[track_caller]
    fn line_in(&self, name: &str) -> String {
        eventually("a handler writes its line", || {
            Some(fs::read_to_string(self.home().join(name)).ok()?.strip_suffix('\n')?.to_owned())
        })
    }

    fn script(&self, name: &str, code: &str) {
        // Through a child, as a file that a sibling test's fork holds open for writing cannot be run.
        let write = r#"mkdir -p "$(dirname "$1")" && printf %s "$2" >"$1" && chmod +x "$1""#;
        assert!(
            self.command("sh").args(["-c", write, "-", name, code]).status().unwrap().success()
        );
    }

    /// Waits until `unwedge ARGS` prints this.
    #[track_caller]
    fn await_output(&self, args: &[&str], piece: &str) -> String {
        eventually(&format!("{args:?} shows {piece:?}"), || {
            let printed = String::from_utf8(self.unwedge(args).output().unwrap().stdout).unwrap();
            printed.contains(piece).then_some(printed)
        })
    }

    fn graph(&self) -> Value {
        serde_json::from_slice(&self.unwedge(&["graph", "--json"]).output().unwrap().stdout)
            .unwrap()
    }

    #[track_caller]
    fn await_count(&self, part: &str, count: usize) {
        eventually(&format!("the graph has {count} {part}"), || {
            (self.graph()[part].as_array().unwrap().len() == count).then_some(())
        });
    }
}

/// Waits until none of these processes runs.
#[track_caller]
fn await_death(pids: &str) {
    for pid in pids.split_whitespace() {
        eventually("the process is gone", || state(pid).is_empty().then_some(()));
    }
}
