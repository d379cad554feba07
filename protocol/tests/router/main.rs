//! The broker's rules that take hours, a slow or failing disk, or more than a test's sockets.

mod disk;
mod hours;
mod keeping;
mod limits;
mod person;
mod quiet;
mod receipts;
mod regressions;

use std::time::Duration;

use serde_json::{Value, json};
use unwedge_protocol::broker::Config;
use unwedge_protocol::frame::Dialect;
use unwedge_verification::broker::{Client, World, register, send};

const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// A world with the sessions `a` and `b`, which has heard nothing yet.
fn pair(config: Config) -> (World, Client, Client) {
    let mut world = World::new(config);
    let a = world.join("a");
    let b = world.join("b");
    world.heard();
    (world, a, b)
}

/// A world in which `a` is there and `b` has just left.
fn alone() -> (World, Client) {
    let (mut world, a, b) = pair(Config::default());
    world.close(b);
    world.heard();
    (world, a)
}

/// A `send` frame whose message also has this field.
fn send_with(to: &str, id: &str, field: &str, value: impl Into<Value>) -> Value {
    let mut frame = send(to, id, "");
    frame["message"][field] = value.into();
    frame
}

fn ask(to: &str, id: &str) -> Value {
    send_with(to, id, "expectsReply", true)
}

fn counter(world: &World, name: &str) -> u64 {
    let status = world.router.broker_status();
    let (_, value) = status.counters().find(|&(found, _)| found == name).unwrap();
    value
}

/// One word for a frame: a message's id, a status's code or delivery, or else its type.
fn gist(frame: &Value) -> String {
    let words = [&frame["message"]["id"], &frame["code"], &frame["delivery"], &frame["type"]];
    words.into_iter().find_map(Value::as_str).unwrap().into()
}

trait Script {
    fn join(&mut self, id: &str) -> Client;
    fn pass(&mut self, span: Duration);
    /// The gists of what anyone has heard since the last call, news of the roster aside.
    fn gists(&mut self) -> Vec<String>;
    /// Says a frame, and returns the last that `client` hears for it.
    fn answer(&mut self, client: Client, frame: &Value) -> Value;
    fn status(&mut self, client: Client, frame: &Value) -> String {
        gist(&self.answer(client, frame))
    }
}

impl Script for World {
    fn join(&mut self, id: &str) -> Client {
        let client = self.connect(Dialect::Pi);
        self.write_frame(client, &register(id, Dialect::Pi));
        client
    }

    fn pass(&mut self, span: Duration) {
        self.advance(span);
        self.fire_timer();
    }

    fn gists(&mut self) -> Vec<String> {
        let gists = self.heard().into_iter().map(|(_, frame)| gist(&frame));
        gists.filter(|gist| !gist.starts_with("session_")).collect()
    }

    fn answer(&mut self, client: Client, frame: &Value) -> Value {
        self.write_frame(client, frame);
        let own = self.heard().into_iter().rfind(|(hearer, _)| *hearer == client);
        own.map_or(json!({"type": "nothing"}), |(_, frame)| frame)
    }
}
