//! What we want of a config, what we have changed to get it, and how to take that back. No I/O is here.
//!
//! A client rewrites its files, and so does its user. So nothing is undone from a copy of the file. Each
//! [`Change`] is looked for in the file as it is by then, and one that is no longer ours is left alone.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::document::{Document, DocumentError, Keys, Operation};

/// The name of our program, and of our entry among a client's servers.
pub(super) const NAME: &str = "unwedge";

/// Something that must hold in a config.
#[derive(Clone, Debug)]
pub(super) enum Edit {
    Set(Vec<String>, Value),
    /// As `Set`, unless the user has a value there.
    Default(Vec<String>, Value),
    /// The array has this item.
    Add(Vec<String>, Value),
    /// The server with this entry runs behind the guard of this program.
    Guard(Vec<String>, String),
}

/// Something that we have done to a config. These are stored, so their form must stay readable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub(super) enum Change {
    /// `before` is the text of the value that was replaced.
    Set {
        keys: Vec<String>,
        value: Value,
        before: Option<String>,
    },
    Add {
        keys: Vec<String>,
        item: Value,
    },
    /// We have made an object or an array, or have filled one that was empty and had the text `before`.
    Fill {
        keys: Vec<String>,
        before: Option<String>,
    },
    /// `before` is the text of the server's `command`, if that is a string.
    Guard {
        keys: Vec<String>,
        program: String,
        before: Option<String>,
    },
}

impl Change {
    fn is_needed_by(&self, edit: &Edit) -> bool {
        match (self, edit) {
            (Self::Set { keys, .. }, Edit::Set(wanted, _) | Edit::Default(wanted, _)) => {
                keys == wanted
            }
            (Self::Add { keys, item }, Edit::Add(wanted, wanted_item)) => {
                keys == wanted && item == wanted_item
            }
            (Self::Guard { keys, program, .. }, Edit::Guard(wanted, wanted_program)) => {
                keys == wanted && program == wanted_program
            }
            _ => false,
        }
    }
}

/// A config, and the changes that we have made to it, oldest first.
#[derive(Debug)]
pub(super) struct Config {
    pub(super) document: Document,
    pub(super) changes: Vec<Change>,
}

impl Config {
    /// Makes `edit` hold. If it does already, the text stays as it is.
    pub(super) fn apply(&mut self, edit: &Edit) -> Result<(), DocumentError> {
        match edit {
            Edit::Set(keys, value) => self.set(keys, value),
            Edit::Default(keys, _) if self.users_value(keys).is_some() => Ok(()),
            Edit::Default(keys, value) => self.set(keys, value),
            Edit::Add(keys, item) => self.add(keys, item),
            Edit::Guard(keys, program) => self.guard(keys, program),
        }
    }

    /// Takes back the changes that none of `edits` needs, such as a hook with the program's old path.
    pub(super) fn revert_unneeded(&mut self, edits: &[&Edit]) -> Result<(), DocumentError> {
        for index in (0..self.changes.len()).rev() {
            let change = &self.changes[index];
            if !matches!(change, Change::Fill { .. })
                && !edits.iter().any(|edit| change.is_needed_by(edit))
            {
                let change = self.changes.remove(index);
                self.revert(&change)?;
            }
        }
        Ok(())
    }

    /// Takes back all changes. Returns the keys of the values that stay, as someone has changed them since.
    pub(super) fn revert_all(&mut self) -> Result<Vec<Vec<String>>, DocumentError> {
        let mut kept = Vec::new();
        while let Some(change) = self.changes.pop() {
            if let Change::Set { keys, value, .. } = &change
                && self.document.get(keys) != Some(value)
            {
                kept.push(keys.clone());
            }
            self.revert(&change)?;
        }
        kept.retain(|keys| self.document.get(keys).is_some());
        Ok(kept)
    }

    /// The value as it would be without us. If we have replaced it, it is known only in JSON.
    pub(super) fn users_value(&self, keys: &Keys) -> Option<Value> {
        let current = self.document.get(keys)?;
        match self.recorded_set(keys) {
            Some((_, value, before)) if value == current => serde_json::from_str(before?).ok(),
            _ => Some(current.clone()),
        }
    }

    /// The index, value and `before` of the change that has set these keys.
    fn recorded_set(&self, wanted: &Keys) -> Option<(usize, &Value, Option<&str>)> {
        self.changes.iter().enumerate().find_map(|(index, change)| match change {
            Change::Set { keys, value, before } if keys == wanted => {
                Some((index, value, before.as_deref()))
            }
            _ => None,
        })
    }

    fn set(&mut self, keys: &Keys, value: &Value) -> Result<(), DocumentError> {
        let current = self.document.get(keys);
        if current == Some(value) {
            return Ok(());
        }

        let is_there = current.is_some();
        let mut before = self.document.source(keys);
        if let Some((index, ours, original)) = self.recorded_set(keys) {
            if current == Some(ours) {
                before = original.map(String::from);
            }
            self.changes.remove(index);
        }
        if is_there {
            self.document.edit(keys, Operation::Set(value))?;
        } else {
            self.insert(keys, value.clone())?;
        }
        self.changes.push(Change::Set { keys: keys.into(), value: value.clone(), before });
        Ok(())
    }

    fn add(&mut self, keys: &Keys, item: &Value) -> Result<(), DocumentError> {
        if self.array(keys)?.contains(item) {
            return Ok(());
        }
        self.put_in_array(keys, item, Operation::Append(item))?;
        self.record(Change::Add { keys: keys.into(), item: item.clone() });
        Ok(())
    }

    /// Puts `PROGRAM guard --` before the server's words. Those stay where they are, with their comments.
    fn guard(&mut self, server: &Keys, program: &str) -> Result<(), DocumentError> {
        if !self.document.get(server).is_some_and(can_be_guarded) {
            return Ok(());
        }

        let command_keys = child(server, "command");
        let mut words = vec![json!(program), json!("guard"), json!("--")];
        let mut array_keys = command_keys.clone();
        let mut before = None;
        if let Some(command @ Value::String(_)) = self.document.get(&command_keys) {
            words.push(command.clone());
            array_keys = child(server, "args");
            before = self.document.source(&command_keys);
            self.document.edit(&command_keys, Operation::Set(&words.remove(0)))?;
        }

        self.array(&array_keys)?;
        for word in words.iter().rev() {
            self.put_in_array(&array_keys, word, Operation::Prepend(word))?;
        }
        self.record(Change::Guard { keys: server.into(), program: program.into(), before });
        Ok(())
    }

    /// An array's items, of which there are none if it is missing.
    fn array(&self, keys: &Keys) -> Result<&[Value], DocumentError> {
        match self.document.get(keys) {
            None => Ok(&[]),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => Err(DocumentError::wrong_type(keys, "an array")),
        }
    }

    /// Does `operation`, or if the array is missing, makes it with `item`.
    fn put_in_array(
        &mut self,
        keys: &Keys,
        item: &Value,
        operation: Operation<'_>,
    ) -> Result<(), DocumentError> {
        if self.document.get(keys).is_none() {
            self.insert(keys, json!([item]))?;
            self.record(Change::Fill { keys: keys.into(), before: None });
            return Ok(());
        }
        self.record_if_empty(keys);
        self.document.edit(keys, operation)
    }

    /// Adds a value that is missing, with any of its parents that are.
    fn insert(&mut self, keys: &Keys, mut value: Value) -> Result<(), DocumentError> {
        let mut depth = keys.len();
        while self.document.get(&keys[..depth - 1]).is_none() {
            depth -= 1;
            value = json!({&keys[depth]: value});
        }
        let parent = &keys[..depth - 1];
        if !self.document.get(parent).is_some_and(Value::is_object) {
            return Err(DocumentError::wrong_type(parent, "an object"));
        }

        self.record_if_empty(parent);
        for made in depth..keys.len() {
            self.record(Change::Fill { keys: keys[..made].into(), before: None });
        }
        self.document.edit(&keys[..depth], Operation::Set(&value))
    }

    fn record_if_empty(&mut self, keys: &Keys) {
        if self.document.get(keys).is_some_and(is_empty)
            && let Some(source) = self.document.source(keys)
        {
            self.record(Change::Fill { keys: keys.into(), before: Some(source) });
        }
    }

    /// It is there already if the user has taken it out by hand, and we have made it again.
    fn record(&mut self, change: Change) {
        if !self.changes.contains(&change) {
            self.changes.push(change);
        }
    }

    fn revert(&mut self, change: &Change) -> Result<(), DocumentError> {
        match change {
            Change::Set { keys, value, before } if self.document.get(keys) == Some(value) => self
                .document
                .edit(keys, before.as_deref().map_or(Operation::Remove, Operation::Restore)),
            Change::Set { .. } => Ok(()),
            Change::Add { keys, item } => {
                match self.array(keys).unwrap_or_default().iter().rposition(|other| other == item) {
                    Some(index) => self.document.edit(keys, Operation::RemoveItem(index)),
                    None => Ok(()),
                }
            }
            Change::Fill { keys, before } => self.unfill(keys, before.as_deref()),
            Change::Guard { keys, program, before } => {
                self.unguard(keys, program, before.as_deref())
            }
        }
    }

    fn unfill(&mut self, keys: &Keys, before: Option<&str>) -> Result<(), DocumentError> {
        let Some(value) = self.document.get(keys) else { return Ok(()) };
        let content = without_space(&self.document.source(keys).unwrap_or_default());
        let is_bare = is_empty(value) && matches!(content.as_str(), "" | "{}" | "[]");
        match before {
            Some(before) if content == without_space(before) || (is_bare && before.is_empty()) => {
                self.document.edit(keys, Operation::Restore(before))
            }
            // Whatever the user has added to our own entry would be a server with no command.
            None if is_bare || keys.last().is_some_and(|key| key == NAME) => {
                self.document.edit(keys, Operation::Remove)
            }
            _ => Ok(()),
        }
    }

    /// Takes out all up to the `--`, which may include flags that the user has given the guard.
    fn unguard(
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
        if self.document.get(&command_keys).is_some_and(Value::is_string) {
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
}

/// A server's program and arguments. opencode has them all in `command`. A remote server has none.
pub(super) fn command_line(server: &Value) -> Option<Vec<&Value>> {
    match &server["command"] {
        Value::Array(words) if !words.is_empty() => Some(words.iter().collect()),
        command @ Value::String(_) => Some(
            [command].into_iter().chain(server["args"].as_array().into_iter().flatten()).collect(),
        ),
        _ => None,
    }
}

/// Whether a server is started by its client, and not through our program already.
fn can_be_guarded(server: &Value) -> bool {
    let program = command_line(server).and_then(|words| words[0].as_str());
    program.is_some_and(|program| Path::new(program).file_name().is_some_and(|name| name != NAME))
        && server["args"][0] != "guard"
        && server["command"][1] != "guard"
}

pub(super) fn child(keys: &Keys, key: &str) -> Vec<String> {
    [keys, &[key.into()]].concat()
}

fn is_empty(value: &Value) -> bool {
    *value == json!({}) || *value == json!([])
}

fn without_space(text: &str) -> String {
    text.split_whitespace().collect()
}
