//! What a conversation is doing, as other sessions see it.

use std::collections::BTreeSet;

use tokio::sync::watch;
use unwedge_cli_common::clip;
use unwedge_tokio::Session;

use crate::agent::LISTENING;

/// In the order in which they are shown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    /// A `wait` blocks.
    Listening,
    /// What is wrong with waking.
    Wake(String),
    /// A tool's name.
    Running(String),
}

#[derive(Clone, Debug, Default)]
pub struct Status(watch::Sender<Vec<Fact>>);

/// A fact is shown until this is dropped.
#[derive(Debug)]
pub struct Shown(Status, Fact);

impl Status {
    pub fn show(&self, fact: Fact) -> Shown {
        self.0.send_modify(|facts| facts.push(fact.clone()));
        Shown(self.clone(), fact)
    }

    /// Completes once it is listening, or once it is not.
    pub async fn until_listening(&self, wanted: bool) {
        let _ =
            self.0.subscribe().wait_for(|facts| facts.contains(&Fact::Listening) == wanted).await;
    }

    /// Keeps the session's status up to date.
    pub async fn publish(&self, session: &Session) {
        let (mut facts, mut published) = (self.0.subscribe(), String::new());
        loop {
            let text = words(&facts.borrow_and_update());
            if text != published {
                session.set_status(&text);
                published = text;
            }
            let _ = facts.changed().await;
        }
    }
}

impl Drop for Shown {
    fn drop(&mut self) {
        self.0.0.send_modify(|facts| {
            if let Some(at) = facts.iter().position(|fact| *fact == self.1) {
                facts.swap_remove(at);
            }
        });
    }
}

fn words(facts: &[Fact]) -> String {
    let words = BTreeSet::from_iter(facts).into_iter().map(|fact| match fact {
        Fact::Listening => LISTENING.into(),
        Fact::Wake(words) => words.clone(),
        Fact::Running(tool) => format!("running {tool}"),
    });
    clip(&Vec::from_iter(words).join("; "), 200)
}
