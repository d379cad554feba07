//! Notices the agents that begin to wait for permission. The broker pushes no such news, so this polls.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::sleep;
use unwedge_cli_common::view::{View, describe_activity};
use unwedge_tokio::{ActivityKind, Session};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Sends one line for each dialog.
pub(super) async fn watch(session: &Session, lines: UnboundedSender<String>) -> Infallible {
    // By session id. A dialog that is younger than the last one seen is another.
    let mut known_ages: HashMap<String, Duration> = HashMap::new();
    loop {
        // This fails while the broker is away, and always with pi-intercom's.
        if let Ok(graph) = session.graph().await {
            let view = View::of(&graph);
            let mut ages = HashMap::new();
            for activity in graph.activities() {
                if activity.kind() != ActivityKind::Permission {
                    continue;
                }
                let id = activity.session();
                ages.insert(id.to_owned(), activity.age());
                if known_ages.get(id).is_none_or(|&known| activity.age() < known)
                    && let Some(peer) = view.peer(id)
                {
                    let line = format!("{} is {}", view.label(peer), describe_activity(activity));
                    lines.send(line).expect("the receiver outlives this future");
                }
            }
            known_ages = ages;
        }
        sleep(POLL_INTERVAL).await;
    }
}
