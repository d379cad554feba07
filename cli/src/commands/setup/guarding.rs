//! Puts `PROGRAM guard --` before a server's command, and takes it away.
//!
//! The server's own words stay where they are, with their comments. Most clients have its program in `command`
//! and the rest in `args`. opencode has them all in `command`.

use std::path::Path;

use serde_json::{Value, json};

use super::document::{DocumentError, Keys, Operation};
use super::edits::{Change, Config, NAME, child};
use super::program::file_name;

impl Config {
    pub(super) fn guard(&mut self, server: &Keys, program: &str) -> Result<(), DocumentError> {
        self.renew_guard(server, program)?;
        let Some(words) = self.document.get(server).and_then(command_line) else { return Ok(()) };
        let Some(command) = words[0].as_str() else { return Ok(()) };
        let is_us = Path::new(command).ends_with(NAME) || Path::new(command).ends_with(file_name());
        if is_us || command == program {
            return Ok(());
        }

        let command_keys = child(server, "command");
        let mut before = None;
        if self.has_args(server) {
            let added = [json!("guard"), json!("--"), json!(command)];
            before = self.document.source(&command_keys);
            self.put_in_array(&child(server, "args"), &added, Operation::Prepend(&added))?;
            self.document.edit(&command_keys, Operation::Set(&json!(program)))?;
        } else {
            self.document.edit(
                &command_keys,
                Operation::Prepend(&[json!(program), json!("guard"), json!("--")]),
            )?;
        }
        self.record(Change::Guard { keys: server.into(), program: program.into(), before });
        Ok(())
    }

    /// If we have guarded the server with a program that has since moved, this changes only that word. The
    /// user may have given the guard flags.
    fn renew_guard(&mut self, server: &Keys, new_program: &str) -> Result<(), DocumentError> {
        let mut word = child(server, "command");
        if !self.has_args(server) {
            word.push("0".into());
        }
        for change in &mut self.changes {
            if let Change::Guard { keys, program, .. } = change
                && keys == server
                && program != new_program
                && self.document.get(&word) == Some(&json!(program))
            {
                self.document.edit(&word, Operation::Set(&json!(new_program)))?;
                *program = new_program.into();
            }
        }
        Ok(())
    }

    /// Takes out all up to the `--`. `before` is the old text of `command`.
    pub(super) fn unguard(
        &mut self,
        server: &Keys,
        program: &str,
        before: Option<&str>,
    ) -> Result<(), DocumentError> {
        let Some(words) = self.document.get(server).and_then(command_line) else { return Ok(()) };
        let Some(dashes) = words.iter().position(|&word| word == "--") else { return Ok(()) };
        let Some(&command) = words.get(dashes + 1) else { return Ok(()) };
        if words[0] != program || words[1] != "guard" {
            return Ok(());
        }

        let command = command.clone();
        let command_keys = child(server, "command");
        let mut array_keys = command_keys.clone();
        if self.has_args(server) {
            array_keys = child(server, "args");
            // The old text has the user's way of quoting, but they may have changed the command since.
            if let Some(before) = before {
                self.document.edit(&command_keys, Operation::Restore(before))?;
            }
            if self.document.get(&command_keys) != Some(&command) {
                self.document.edit(&command_keys, Operation::Set(&command))?;
            }
        }
        for _ in 0..=dashes {
            self.document.edit(&array_keys, Operation::RemoveItem(0))?;
        }
        Ok(())
    }

    fn has_args(&self, server: &Keys) -> bool {
        self.document.get(&child(server, "command")).is_some_and(Value::is_string)
    }
}

/// A server's program and arguments. A remote server has none.
pub(super) fn command_line(server: &Value) -> Option<Vec<&Value>> {
    match &server["command"] {
        Value::Array(words) if !words.is_empty() => Some(words.iter().collect()),
        command @ Value::String(_) => Some(
            [command].into_iter().chain(server["args"].as_array().into_iter().flatten()).collect(),
        ),
        _ => None,
    }
}
