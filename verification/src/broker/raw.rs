//! Any bytes, from several connections.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde_json::json;
use unwedge_protocol::broker::Config;
use unwedge_protocol::frame::Dialect;
use unwedge_protocol::store::JobQueue;

use super::{Client, World, framed, items, register};

const JOB_QUEUES: [JobQueue; 4] =
    [JobQueue::Lookup, JobQueue::Durable, JobQueue::Quick, JobQueue::Load];

/// Plays a script. Each line is a client's number, a letter that says what it does, and any bytes:
///
/// | Letter | Meaning |
/// | --- | --- |
/// | `r` | It writes the bytes. |
/// | `h`, `k` | It shuts down its write side, or is killed. Its next line makes a new connection. |
/// | `s`, `g` | It stalls, or goes on. |
/// | `d`, `j`, `f` | The disk turns slow; its next job ends; its next job fails. |
/// | `t`, `T` | A second passes, or a day. |
/// | `c` | The broker crashes. |
/// | other | It writes the bytes as a frame, with the latest owner's epoch in place of `EPOCH`. |
///
/// # Panics
/// If the broker writes a bad frame, lets a bystander in another scope notice anything, stops
/// serving it, or holds anything once everyone has left.
pub fn play_raw(script: &[u8]) {
    let mut world = World::new(Config { pi: script.len() % 2 == 1, ..Config::default() });

    // A script cannot contain its own hash, so it cannot enter this scope.
    let mut hash = DefaultHasher::new();
    script.hash(&mut hash);
    let bystander_scope = hash.finish().to_string();
    let mut bystander = connect_bystander(&mut world, &bystander_scope);

    let mut clients = [None; 4];
    let mut epoch = String::new();
    for line in script.split(|&byte| byte == b'\n') {
        let [number, verb, bytes @ ..] = line else { continue };
        let index = usize::from(*number) % clients.len();
        let client = match clients[index] {
            Some(client) if world.is_open(client) => client,
            _ => world.connect(Dialect::Unwedge),
        };
        clients[index] = Some(client);

        match verb {
            b'r' => world.write(client, bytes),
            b'h' => world.shut_down(client),
            b'k' => world.close(client),
            b's' => world.stall(client),
            b'g' => world.unstall(client),
            b'd' => world.slow_disk = true,
            b'j' => {
                for queue in JOB_QUEUES {
                    world.finish_job(queue);
                }
            }
            b'f' => {
                for queue in JOB_QUEUES {
                    world.fail_job(queue);
                }
            }
            b't' => world.advance(Duration::from_secs(1)),
            b'T' => world.advance(Duration::from_secs(24 * 3600)),
            b'c' => {
                world.crash();
                bystander = connect_bystander(&mut world, &bystander_scope);
            }
            _ => match std::str::from_utf8(bytes) {
                Ok(json) => world.write(client, &framed(json.replace("EPOCH", &epoch).as_bytes())),
                Err(_) => world.write(client, &framed(bytes)),
            },
        }

        for (client, frame) in world.heard() {
            assert_ne!(client, bystander, "a frame crossed scopes: {frame}");
            if let Some(new_epoch) = frame["ownerEpoch"].as_str() {
                epoch = new_epoch.into();
            }
        }
    }

    world.write_frame(bystander, &json!({"type": "list", "requestId": "last"}));
    let answer = world.heard().into_iter().find(|&(client, _)| client == bystander);
    let listed = answer.map(|(_, frame)| items(&frame["sessions"]).len());
    assert_eq!(listed, Some(1), "the bystander is not served, or not alone");
    world.assert_nothing_remains();
}

/// Registers a pi client in a scope of its own.
fn connect_bystander(world: &mut World, scope: &str) -> Client {
    let mut frame = register("a", Dialect::Pi);
    frame["scopeId"] = scope.into();
    let bystander = world.connect(Dialect::Pi);
    world.write_frame(bystander, &frame);
    world.settle();
    world.heard();
    bystander
}
