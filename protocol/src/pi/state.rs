//! The stored state of each namespace, which its owner replaces by compare-and-swap.

use crate::frame::{Malformed, encode, field};
use crate::limits;
use crate::prelude::*;
use crate::store::{Job, RecordError, STATE_FOLDER, seal, sha256, unseal};

/// A namespace within its scope, as pi-intercom names it on disk.
pub(super) fn key(scope: &str, namespace: &str) -> String {
    if scope.is_empty() { namespace.into() } else { encode(&["scope", &sha256(scope), namespace]) }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct State {
    /// Its [`key`].
    pub(super) namespace: String,
    pub(super) revision: u64,
    pub(super) updated_at: u64,
    /// The client's own bytes, since the hash is of those.
    #[serde(skip)]
    pub(super) payload: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct States {
    saved: Map<String, State>,
    /// Those on their way to the disk.
    saving: Map<String, State>,
}

impl States {
    pub(super) fn get(&self, key: &str) -> Option<&State> {
        self.saved.get(key)
    }

    pub(super) fn revision(&self, key: &str) -> u64 {
        self.get(key).map_or(0, |state| state.revision)
    }

    /// Takes back the file `name` of the state folder, or its backup.
    pub(super) fn restore(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        let (record, payload) = unseal(contents)?;
        let state = State {
            namespace: field(&record, "namespace")?,
            revision: field(&record, "revision")?,
            updated_at: field::<f64>(&record, "updatedAt")? as u64,
            payload: payload.compact(),
        };
        if name != file_name(&state.namespace) {
            return Err(Malformed("namespace").into());
        }
        self.saved.insert(state.namespace.clone(), state);
        Ok(())
    }

    /// The job that stores `state`, if its revision is the next.
    pub(super) fn begin_save(&mut self, state: State) -> Result<Job, &'static str> {
        let key = &state.namespace;
        if self.saving.contains_key(key) || state.revision != self.revision(key) + 1 {
            return Err("Revision mismatch");
        }
        if self.get(key).is_none() && self.saved.len() + self.saving.len() >= limits::STATES {
            return Err("Too many namespaces have state: see extension_states in `unwedge status`");
        }
        // The backup is written from memory, so a bad file can never take a good one's place.
        let path = format!("{STATE_FOLDER}/{}", file_name(key));
        let backup = self.get(key).map(|old| (format!("{path}.bak"), seal(old, &old.payload)));
        let files = backup.into_iter().chain([(path, seal(&state, &state.payload))]).collect();
        self.saving.insert(key.clone(), state);
        Ok(Job::Save(files))
    }

    pub(super) fn end_save<E>(&mut self, key: &str, result: &Result<(), E>) {
        self.saved.extend(self.saving.remove_entry(key).filter(|_| result.is_ok()));
    }
}

fn file_name(key: &str) -> String {
    sha256(key) + ".json"
}
