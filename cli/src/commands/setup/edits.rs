//! What we want of a config, what we have changed to get it, and how to take that back. No I/O is here.
//!
//! A client rewrites its files, and so does its user. So nothing is undone from a copy of the file. Each
//! [`Change`] is looked for in the file as it is by then, and one that is no longer ours is left alone.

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
    /// This event's array has a group with a hook that runs this command.
    Hook(Vec<String>, String),
    /// The server with this entry runs behind the guard of this program.
    Guard(Vec<String>, String),
}

impl Edit {
    fn keys(&self) -> &Keys {
        let (Self::Set(keys, _)
        | Self::Default(keys, _)
        | Self::Add(keys, _)
        | Self::Hook(keys, _)
        | Self::Guard(keys, _)) = self;
        keys
    }
}

/// Something that we have done to a config. These are stored, so their form must stay readable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub(super) enum Change {
    /// We have set a value. `before` is the text of the one that it replaced.
    Set { keys: Vec<String>, value: Value, before: Option<String> },
    /// We have added an item to an array.
    Add { keys: Vec<String>, item: Value },
    /// We have added a hook for an event.
    Hook { keys: Vec<String>, command: String },
    /// We have guarded a server. `before` is the text of its `command`, if that is a string.
    Guard { keys: Vec<String>, program: String, before: Option<String> },
    /// We have made an object or an array.
    Create { keys: Vec<String> },
    /// We have put the first member into one, which had the text `before`.
    Fill { keys: Vec<String>, before: String },
}

impl Change {
    fn is_needed_by(&self, edit: &Edit) -> bool {
        let wanted = edit.keys();
        match (self, edit) {
            (Self::Set { keys, .. }, Edit::Set(..) | Edit::Default(..))
            | (Self::Guard { keys, .. }, Edit::Guard(..)) => keys == wanted,
            (Self::Add { keys, item }, Edit::Add(_, wanted_item)) => {
                keys == wanted && item == wanted_item
            }
            (Self::Hook { keys, command }, Edit::Hook(_, wanted_command)) => {
                keys == wanted && command == wanted_command
            }
            // A guard's changes are inside the entry that it names.
            (Self::Create { keys } | Self::Fill { keys, .. }, _) => {
                wanted.starts_with(keys) || keys.starts_with(wanted)
            }
            _ => false,
        }
    }
}

/// Where an undo has met something that the user has done since.
#[derive(Debug, PartialEq)]
pub(super) enum Conflict {
    /// They have changed this value of ours, and it stays.
    Kept(Vec<String>),
    /// They have added this to our server's entry, and it has gone with that.
    Dropped(Vec<String>),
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
            Edit::Hook(keys, command) => self.add_hook(keys, command),
            Edit::Guard(keys, program) => self.guard(keys, program),
        }
    }

    /// Takes back the changes that none of `edits` needs, such as a hook with the program's old path.
    pub(super) fn revert_unneeded(&mut self, edits: &[&Edit]) -> Result<(), DocumentError> {
        for index in (0..self.changes.len()).rev() {
            let change = &self.changes[index];
            if !edits.iter().any(|edit| change.is_needed_by(edit)) {
                let change = self.changes.remove(index);
                self.revert(&change)?;
            }
        }
        Ok(())
    }

    pub(super) fn revert_all(&mut self) -> Result<Vec<Conflict>, DocumentError> {
        let mut conflicts = Vec::new();
        while let Some(change) = self.changes.pop() {
            match &change {
                Change::Set { keys, value, .. } if self.document.get(keys) != Some(value) => {
                    conflicts.push(Conflict::Kept(keys.clone()));
                }
                Change::Create { keys } if is_our_entry(keys) => {
                    let members =
                        self.document.get(keys).and_then(Value::as_object).into_iter().flatten();
                    conflicts.extend(members.map(|(key, _)| Conflict::Dropped(child(keys, key))));
                }
                _ => {}
            }
            self.revert(&change)?;
        }
        conflicts.retain(|conflict| match conflict {
            Conflict::Kept(keys) => self.document.get(keys).is_some(),
            Conflict::Dropped(_) => true,
        });
        Ok(conflicts)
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
            self.insert(keys, value)?;
        }
        self.changes.push(Change::Set { keys: keys.into(), value: value.clone(), before });
        Ok(())
    }

    fn add(&mut self, keys: &Keys, item: &Value) -> Result<(), DocumentError> {
        if self.array(keys)?.contains(item) {
            return Ok(());
        }
        self.put_in_array(keys, std::slice::from_ref(item), Operation::Append(item))?;
        self.record(Change::Add { keys: keys.into(), item: item.clone() });
        Ok(())
    }

    fn add_hook(&mut self, event: &Keys, command: &str) -> Result<(), DocumentError> {
        if self.find_hook(event, command).is_some() {
            return Ok(());
        }
        let group = json!({"hooks": [{"type": "command", "command": command}]});
        self.put_in_array(event, std::slice::from_ref(&group), Operation::Append(&group))?;
        self.record(Change::Hook { keys: event.into(), command: command.into() });
        Ok(())
    }

    /// The indices of a hook's group, and of the hook in that. The user may have added to either.
    fn find_hook(&self, event: &Keys, command: &str) -> Option<(usize, usize)> {
        self.array(event).ok()?.iter().enumerate().find_map(|(index, group)| {
            Some((
                index,
                group["hooks"].as_array()?.iter().position(|hook| hook["command"] == command)?,
            ))
        })
    }

    fn remove_hook(&mut self, event: &Keys, command: &str) -> Result<(), DocumentError> {
        let Some((group, hook)) = self.find_hook(event, command) else { return Ok(()) };
        let hooks = child(&child(event, &group.to_string()), "hooks");
        if self.array(&hooks)?.len() == 1 {
            self.document.edit(event, Operation::RemoveItem(group))
        } else {
            self.document.edit(&hooks, Operation::RemoveItem(hook))
        }
    }

    /// An array's items, of which there are none if it is missing.
    fn array(&self, keys: &Keys) -> Result<&[Value], DocumentError> {
        match self.document.get(keys) {
            None => Ok(&[]),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => Err(DocumentError::wrong_type(keys, "an array")),
        }
    }

    /// Does `operation`, or if the array is missing, makes it with `items`.
    pub(super) fn put_in_array(
        &mut self,
        keys: &Keys,
        items: &[Value],
        operation: Operation<'_>,
    ) -> Result<(), DocumentError> {
        if self.document.get(keys).is_none() {
            self.insert(keys, &json!(items))?;
            self.record(Change::Create { keys: keys.into() });
            return Ok(());
        }
        if self.array(keys)?.is_empty() {
            self.record_fill(keys);
        }
        self.document.edit(keys, operation)
    }

    /// Adds a value that is missing, with any of its parents that are.
    fn insert(&mut self, keys: &Keys, value: &Value) -> Result<(), DocumentError> {
        let mut depth = keys.len() - 1;
        while self.document.get(&keys[..depth]).is_none() {
            depth -= 1;
        }
        let parent = &keys[..depth];
        match self.document.get(parent) {
            Some(Value::Object(members)) if members.is_empty() => self.record_fill(parent),
            Some(Value::Object(_)) => {}
            _ => return Err(DocumentError::wrong_type(parent, "an object")),
        }

        for missing in depth + 1..keys.len() {
            self.record(Change::Create { keys: keys[..missing].into() });
        }
        self.document.edit(keys, Operation::Set(value))
    }

    fn record_fill(&mut self, keys: &Keys) {
        if let Some(before) = self.document.source(keys) {
            self.record(Change::Fill { keys: keys.into(), before });
        }
    }

    /// It is there already if the user has taken it out by hand, and we have made it again.
    pub(super) fn record(&mut self, change: Change) {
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
            Change::Hook { keys, command } => self.remove_hook(keys, command),
            // Whatever the user has added to our own entry would be a server with no command.
            Change::Create { keys }
                if self.is_bare(keys)
                    || (is_our_entry(keys) && self.document.get(keys).is_some()) =>
            {
                self.document.edit(keys, Operation::Remove)
            }
            Change::Fill { keys, before } if self.differs_only_in_space(keys, before) => {
                self.document.edit(keys, Operation::Restore(before))
            }
            Change::Create { .. } | Change::Fill { .. } => Ok(()),
            Change::Guard { keys, program, before } => {
                self.unguard(keys, program, before.as_deref())
            }
        }
    }

    /// Whether an object or an array has neither members nor comments.
    fn is_bare(&self, keys: &Keys) -> bool {
        let source = without_space(&self.document.source(keys).unwrap_or_default());
        self.document.get(keys).is_some_and(is_empty) && matches!(source.as_str(), "" | "{}" | "[]")
    }

    /// The whole of a blank file has no text, and is an empty object.
    fn differs_only_in_space(&self, keys: &Keys, before: &str) -> bool {
        match self.document.source(keys) {
            Some(_) if before.is_empty() => self.is_bare(keys),
            Some(source) => without_space(&source) == without_space(before),
            None => false,
        }
    }
}

fn is_our_entry(keys: &Keys) -> bool {
    keys.last().is_some_and(|key| key == NAME)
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
