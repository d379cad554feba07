//! Any bytes, from several connections.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde_json::json;
use unwedge_protocol::broker::Config;
use unwedge_protocol::store::Lane;

use super::{World, framed, register};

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
    let mut apart = register("a", false);
    apart["scopeId"] = hash.finish().to_string().into();
    let stand_by = |world: &mut World| {
        let bystander = world.connect(false);
        world.write_frame(bystander, &apart);
        world.calm();
        world.heard();
        bystander
    };
    let (mut bystander, mut clients) = (stand_by(&mut world), [None; 4]);
    let mut epoch = String::new();
    for line in script.split(|&byte| byte == b'\n') {
        let [number, verb, bytes @ ..] = line else { continue };
        let slot = &mut clients[usize::from(number % 4)];
        let open = slot.filter(|&client| world.is_open(client));
        let client = *slot.insert(open.unwrap_or_else(|| world.connect(true)));
        match verb {
            b'r' => world.write(client, bytes),
            b'h' | b'k' => world.hang_up(client, *verb == b'k'),
            b's' | b'g' => world.stall(client, *verb == b's'),
            b'd' => world.slow_disk = true,
            b'j' | b'f' => [Lane::Lookup, Lane::Durable, Lane::Hint, Lane::Load]
                .into_iter()
                .for_each(|lane| world.finish_job(lane, *verb == b'f')),
            b't' => world.advance(Duration::from_secs(1)),
            b'T' => world.advance(Duration::from_secs(24 * 3600)),
            b'c' => {
                world.crash();
                bystander = stand_by(&mut world);
            }
            _ => match std::str::from_utf8(bytes) {
                Ok(json) => world.write(client, &framed(json.replace("EPOCH", &epoch).as_bytes())),
                Err(_) => world.write(client, &framed(bytes)),
            },
        }
        for (client, frame) in world.heard() {
            assert_ne!(client, bystander, "a frame crossed scopes: {frame}");
            epoch = frame["ownerEpoch"].as_str().map_or(epoch, String::from);
        }
    }
    world.write_frame(bystander, &json!({"type": "list", "requestId": "last"}));
    let answer = world.heard().into_iter().find(|&(client, _)| client == bystander);
    let listed = answer.map(|(_, frame)| super::items(&frame["sessions"]).len());
    assert_eq!(listed, Some(1), "the bystander is not served, or not alone");
    world.assert_nothing_remains();
}
