//! A conversation's status, as other sessions see it: for example `listening; running search`.
//!
//! Any part of the server can add an item to the status, which is shown while that part holds the
//! item's guard.

use std::collections::BTreeSet;

use tokio::sync::watch;
use unwedge_cli_common::agent::LISTENING;
use unwedge_cli_common::clip;
use unwedge_tokio::Session;

/// The most characters in a status. A status is part of one line in a list of sessions, and this is
/// a generous guess for that.
const MAX_LENGTH: usize = 200;

/// One part of a status. Items are shown in the order of these variants, and
/// [`is_listening`](unwedge_cli_common::agent::is_listening) relies on `Listening` coming first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StatusItem {
    /// The agent blocks in the `wait` tool.
    Listening,
    /// The agent cannot be woken, or may not be, for this reason.
    WakeProblem(String),
    /// The tool with this name is running.
    Running(String),
}

impl StatusItem {
    fn text(&self) -> String {
        match self {
            Self::Listening => LISTENING.into(),
            Self::WakeProblem(reason) => reason.clone(),
            Self::Running(tool) => format!("running {tool}"),
        }
    }
}

/// A shared handle on a conversation's status.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// One item for each guard that exists, so an item may be here several times.
    items: watch::Sender<Vec<StatusItem>>,
}

impl Status {
    /// Adds `item` to the status, until the guard is dropped.
    pub fn show(&self, item: StatusItem) -> StatusGuard {
        self.items.send_modify(|items| items.push(item.clone()));
        StatusGuard { status: self.clone(), item }
    }

    pub async fn until_listening(&self) {
        self.until(|items| items.contains(&StatusItem::Listening)).await;
    }

    pub async fn until_not_listening(&self) {
        self.until(|items| !items.contains(&StatusItem::Listening)).await;
    }

    async fn until(&self, condition: impl FnMut(&Vec<StatusItem>) -> bool) {
        self.items.subscribe().wait_for(condition).await.expect("`self` holds the sender");
    }

    /// Tells the broker of each change to the status. This never returns.
    pub async fn publish(&self, session: &Session) {
        let mut items = self.items.subscribe();
        let mut published = String::new();
        loop {
            let text = status_text(&items.borrow_and_update());
            if text != published {
                session.set_status(&text);
                published = text;
            }
            items.changed().await.expect("`self` holds the sender");
        }
    }
}

/// Removes an item from the status when it is dropped.
#[derive(Debug)]
pub struct StatusGuard {
    status: Status,
    item: StatusItem,
}

impl Drop for StatusGuard {
    fn drop(&mut self) {
        self.status.items.send_modify(|items| {
            if let Some(index) = items.iter().position(|item| *item == self.item) {
                items.swap_remove(index);
            }
        });
    }
}

fn status_text(items: &[StatusItem]) -> String {
    let sorted_and_distinct: BTreeSet<&StatusItem> = items.iter().collect();
    let texts: Vec<String> = sorted_and_distinct.into_iter().map(StatusItem::text).collect();
    clip(&texts.join("; "), MAX_LENGTH)
}
