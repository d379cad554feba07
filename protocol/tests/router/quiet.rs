//! Asks whose sender can do without a `delivered`.

use serde_json::Value;
use unwedge_protocol::broker::Config;
use unwedge_protocol::frame::Dialect;
use unwedge_verification::broker::{Client, World, register, send};

use crate::{Script, ask, pair, send_with};

fn quiet(mut frame: Value) -> Value {
    frame["quiet"] = true.into();
    frame
}

/// As `pair`, with clients that use our additions.
fn our_pair(config: Config) -> (World, Client, Client) {
    let mut world = World::new(config);
    let [a, b] = ["a", "b"].map(|id| {
        let client = world.connect(Dialect::Unwedge);
        world.write_frame(client, &register(id, Dialect::Unwedge));
        client
    });
    world.heard();
    (world, a, b)
}

#[test]
fn a_quiet_ask_gets_only_its_reply() {
    // With `pi`, the asker's connection also waits for a pending-ask file.
    for pi in [false, true] {
        let (mut world, a, b) = our_pair(Config { pi, ..Config::default() });
        world.write_frame(a, &quiet(ask("b", "q")));
        assert_eq!(world.gists(), ["q"]);

        world.write_frame(b, &send_with("a", "r", "replyTo", "q"));
        let mut gists = world.gists();
        gists.sort();
        assert_eq!(gists, ["r", "socket_delivered"]);
        world.assert_nothing_remains();
    }
}

#[test]
fn a_quiet_ask_is_still_refused_aloud() {
    let (mut world, a, b) = our_pair(Config::default());
    assert_eq!(world.status(a, &quiet(ask("nobody", "lost"))), "E_TARGET_NOT_FOUND");
    assert_eq!(world.status(a, &quiet(ask("b", "q"))), "nothing");
    assert_eq!(world.status(b, &quiet(ask("a", "back"))), "E_MUTUAL_ASK");
}

#[test]
fn a_resend_of_a_quiet_ask_gets_its_status_and_is_not_delivered_again() {
    let (mut world, a, _) = our_pair(Config::default());
    world.write_frame(a, &quiet(ask("b", "q")));
    world.write_frame(a, &ask("b", "q"));
    assert_eq!(world.gists(), ["q", "socket_delivered"]);
}

#[test]
fn the_flag_counts_only_as_true_on_an_ask_of_our_own_clients() {
    let (mut world, a, b) = our_pair(Config::default());
    assert_eq!(world.status(a, &quiet(send("b", "mail", ""))), "socket_delivered");
    let mut odd = ask("b", "q");
    odd["quiet"] = "yes".into();
    assert_eq!(world.status(a, &odd), "socket_delivered");
    assert_eq!(world.status(b, &quiet(send_with("a", "r", "replyTo", "q"))), "socket_delivered");

    let (mut world, pi_client, _) = pair(Config::default());
    assert_eq!(world.status(pi_client, &quiet(ask("b", "q"))), "socket_delivered");
}
