//! A namespace's state, which its owner replaces by compare-and-swap.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::disk::After;
use super::dispatch::Caller;
use super::extensions::{Namespace, payload};
use super::records::{self, RecordError, State};
use super::roster::clip;
use super::{ConnId, Job, Map, Router, limits};
use crate::wire::{Json, Object, Value};

const MAX_STATE: usize = 64 << 10;

#[derive(Clone, Debug, Default)]
pub(super) struct States {
    saved: Map<String, State>,
    /// Keys with a commit on its way to the disk.
    saving: BTreeSet<String>,
}

/// A state that is on its way to the disk.
#[derive(Clone, Debug)]
pub(super) struct Commit {
    scope: String,
    namespace: String,
    state: State,
}

impl Router {
    /// Takes back the file `name` of the state folder, or its backup.
    pub fn restore_state(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        let (key, state) = records::read_state(name, contents)?;
        self.states.saved.insert(key, state);
        Ok(())
    }

    /// Tells a member a namespace's state, if it has any.
    pub(super) fn show_state(&mut self, to: Caller, name: &str) {
        let key = records::state_key(&self.roster[to.member].identity().scope, name);
        if let Some(state) = self.states.saved.get(&key) {
            self.say(to.conn, &state_frame(name, state));
        }
    }

    pub(super) fn commit(&mut self, by: Caller, frame: &Object<'_>) {
        let scope = self.roster[by.member].identity().scope.clone();
        let namespace =
            String::from(clip(&frame.string("namespace").unwrap_or_default(), limits::ID));
        let key = records::state_key(&scope, &namespace);
        let state = match self.check_commit(by, frame, &key) {
            Ok(state) => state,
            Err(reason) => return self.say_result(by.conn, &scope, &namespace, Some(reason)),
        };
        // The backup is written from memory, so a bad file can never take a good one's place.
        let path = records::state_path(&key);
        let backup =
            self.states.saved.get(&key).map(|old| (format!("{path}.bak"), old.record(&key)));
        let job = Job::Save(backup.into_iter().chain([(path, state.record(&key))]).collect());
        self.states.saving.insert(key);
        self.wait_for_job(
            by.conn,
            job,
            After::Committed(Box::new(Commit { scope, namespace, state })),
        );
    }

    fn check_commit(
        &self,
        by: Caller,
        frame: &Object<'_>,
        key: &str,
    ) -> Result<State, &'static str> {
        let name = self.named_space(by, frame)?;
        let epoch = frame.string("ownerEpoch").ok_or("Invalid ownerEpoch")?;
        let expected = frame
            .get("expectedRevision")
            .and_then(Value::integer)
            .ok_or("Invalid expectedRevision")?;
        let payload = payload(frame, MAX_STATE)
            .ok_or("Invalid extension state or payload exceeds 64 KiB limit")?;
        self.check_owner(by, &name, &epoch)?;
        let States { saved, saving } = &self.states;
        if saving.contains(key) || saved.get(key).map_or(0, |state| state.revision) != expected {
            return Err("Revision mismatch");
        }
        if !saved.contains_key(key) && saved.len() + saving.len() >= limits::STATES {
            return Err("Too many namespaces have state: see extension_states in `unwedge status`");
        }
        Ok(State { revision: expected + 1, updated_ms: self.now.unix_ms, payload })
    }

    pub(super) fn committed(&mut self, conn: ConnId, commit: Commit, saved: Result<(), String>) {
        let Commit { scope, namespace, state } = commit;
        let key = records::state_key(&scope, &namespace);
        self.states.saving.remove(&key);
        if let Err(error) = saved {
            return self.say_result(
                conn,
                &scope,
                &namespace,
                Some(&format!("Failed to persist extension state: {error}")),
            );
        }
        let frame = state_frame(&namespace, &state);
        self.states.saved.insert(key, state);
        self.say_result(conn, &scope, &namespace, None);
        let space = self.roster.scope(&scope).and_then(|scope| scope.namespaces.get(&namespace));
        let members: Vec<_> = space.into_iter().flat_map(Namespace::conns).collect();
        members.into_iter().for_each(|conn| self.notify(conn, &frame));
    }

    fn say_result(&mut self, conn: ConnId, scope: &str, namespace: &str, failure: Option<&str>) {
        let state = self.states.saved.get(&records::state_key(scope, namespace));
        let result = Json::frame("extension_state_result")
            .string("namespace", namespace)
            .boolean("committed", failure.is_none())
            .number("revision", state.map_or(0, |state| state.revision))
            .maybe("reason", failure, Json::string);
        self.say(conn, &result.finish());
    }
}

fn state_frame(name: &str, state: &State) -> String {
    let frame =
        Json::frame("extension_state").string("namespace", name).number("revision", state.revision);
    frame.raw("payload", &state.payload).finish()
}
