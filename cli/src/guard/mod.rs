//! The I/O of `unwedge guard`. Its decisions are in [`unwedge_protocol::guard`].

mod alarm;
mod client;
mod fit;
mod relay;
mod server;

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use unwedge_protocol::guard::Limits;
use unwedge_tokio::Command;

use self::client::Client;
use self::fit::Fitter;
use self::relay::Relay;
use crate::shared::budget::Budget;
use crate::shared::disk;
use crate::shared::exit::Failure;
use crate::shared::signals::StopSignals;
use crate::shared::spills::Spills;

/// Relays between our stdio and one server after another, until the client leaves.
pub async fn serve(
    limits: Limits,
    budget: Option<Budget>,
    command: &dyn Fn() -> Command,
) -> Result<(), Failure> {
    let (stop, spills) = (StopSignals::listen().map_err(Failure::other)?, Arc::<Spills>::default());
    let fitter = budget.map(|budget| Fitter { budget, spills: spills.clone() });
    let mut relay =
        Relay::new(limits, Client::open(fitter).map_err(Failure::other)?, stop, command);
    let ended = poll_fn(|cx| relay.poll(cx)).await;
    if budget.is_some() {
        disk::within(Duration::from_secs(1), move || spills.remove()).await;
    }
    ended
}
