//! The stored state of each namespace of the extension bus (`bus.rs`). The namespace's owner
//! replaces it by compare-and-swap on its revision number.
//!
//! The files are those of pi-intercom, so the state carries over between the two brokers.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::Serialize;

use crate::frame::{Malformed, encode, field};
use crate::hash::Map;
use crate::limits;
use crate::store::{Job, RecordError, STATE_FOLDER, seal, sha256, unseal};

/// The *key* of a namespace, which names it together with its scope, as pi-intercom does on disk.
pub(super) fn namespace_key(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.into() } else { encode(&["scope", &sha256(scope), name]) }
}

/// One revision of a namespace's state. It serializes as the header of its file.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct State {
    #[serde(rename = "namespace")]
    pub(super) key: String,
    pub(super) revision: u64,
    pub(super) updated_at: u64,
    /// Compact JSON in the client's own spelling, since the file's hash is of those bytes.
    #[serde(skip)]
    pub(super) payload: String,
}

impl State {
    fn file_contents(&self) -> String {
        seal(self, &self.payload)
    }
}

/// The state of all namespaces, by key.
#[derive(Clone, Debug, Default)]
pub(super) struct States {
    saved: Map<String, State>,
    /// The revisions that are on their way to the disk, and that no client has seen yet.
    saving: Map<String, State>,
}

impl States {
    pub(super) fn get(&self, key: &str) -> Option<&State> {
        self.saved.get(key)
    }

    /// The current revision, which is 0 for a namespace with no state.
    pub(super) fn revision(&self, key: &str) -> u64 {
        self.get(key).map_or(0, |state| state.revision)
    }

    /// Takes back the file `name` of the state folder, or the contents of its backup.
    pub(super) fn restore(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        let (header, payload) = unseal(contents)?;
        let state = State {
            key: field(&header, "namespace")?,
            revision: field(&header, "revision")?,
            // pi-intercom may have written this file, and its times may have fractions.
            updated_at: field::<f64>(&header, "updatedAt")? as u64,
            payload: payload.compact(),
        };
        if name != file_name(&state.key) {
            return Err(Malformed("namespace").into());
        }
        self.saved.insert(state.key.clone(), state);
        Ok(())
    }

    /// Returns the job that stores `state`, if its revision is the next one. The caller must report
    /// that job's end to [`Self::finish_save`] or [`Self::abandon_save`]. The error is for the
    /// client.
    pub(super) fn begin_save(&mut self, state: State) -> Result<Job, &'static str> {
        let key = &state.key;
        // A commit that is still being saved has taken the next revision already.
        if self.saving.contains_key(key) || state.revision != self.revision(key) + 1 {
            return Err("Revision mismatch");
        }
        let previous = self.get(key);
        if previous.is_none() && self.saved.len() + self.saving.len() >= limits::STATES {
            return Err("Too many namespaces have state: see extension_states in `unwedge status`");
        }

        let path = format!("{STATE_FOLDER}/{}", file_name(key));
        let mut files = Vec::new();
        if let Some(previous) = previous {
            // The backup is written from memory, so a corrupt file never replaces a good backup.
            files.push((format!("{path}.bak"), previous.file_contents()));
        }
        files.push((path, state.file_contents()));

        self.saving.insert(key.clone(), state);
        Ok(Job::Save(files))
    }

    /// Makes the revision that has been saved the current one.
    pub(super) fn finish_save(&mut self, key: &str) {
        let Some((key, state)) = self.saving.remove_entry(key) else {
            debug_assert!(false, "a save has finished that was never begun");
            return;
        };
        self.saved.insert(key, state);
    }

    /// Drops a revision that could not be saved.
    pub(super) fn abandon_save(&mut self, key: &str) {
        self.saving.remove(key);
    }
}

fn file_name(key: &str) -> String {
    sha256(key) + ".json"
}
