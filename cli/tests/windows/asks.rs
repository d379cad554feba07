//! The broker on its named pipe: asks, mail and locks.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Site, eventually};

#[test]
fn a_ring_of_three_asks_is_refused() {
    let site = Site::new();
    let _broker = site.broker();
    let ring = [("a", "b"), ("b", "c"), ("c", "a")];
    let _agents = ring.map(|(name, next)| {
        site.start(&format!("serve --as {name} --merge -- UNWEDGE ask {next} go"))
    });
    for (name, _) in ring {
        site.await_session(name);
    }
    let (code, output) = site.output("ask a go");
    assert!(
        code == 1 && output.contains("Mutual ask refused") && output.contains("c → a → b → c"),
        "{output}"
    );
    assert_eq!(site.json("graph --json")["edges"], json!([]));
}

#[test]
fn a_command_starts_a_broker_that_holds_none_of_its_pipes_and_outlives_its_run() {
    let site = Site::new();
    let report = site.json("run --json --detached kill --linger 1m -- UNWEDGE status --json");
    let status: Value = serde_json::from_str(report["stdout"]["text"].as_str().unwrap()).unwrap();
    assert_eq!(report["kept"][0]["command"], "unwedge broker --auto", "{report}");
    assert_eq!(status["pid"], report["kept"][0]["pid"], "{status}");
    assert!(report["duration_ms"].as_u64().unwrap() < 50_000);
    eventually("the idle broker exits", || !site.path(r".local\state\unwedge\broker.pid").exists());
}

#[test]
fn mail_outlasts_its_receiver_and_the_broker() {
    let site = Site::new();
    let broker = site.broker();
    let first = site.start("serve --as worker -- UNRULY cat");
    site.await_session("worker");
    let long = "é".repeat(200_000);
    let reply = site
        .unwedge("ask worker")
        .stdin(File::open(site.write("long", &long)).unwrap())
        .output()
        .unwrap();
    assert!(reply.stdout.trim_ascii_end() == long.as_bytes());

    drop(first);
    eventually("it has gone", || !site.output("list --json").1.contains("worker"));
    assert_eq!(site.json("send --json worker later")["outcome"], "queued");
    drop(broker);

    let _broker = site.broker();
    let _second = site.start("serve --as worker -- UNRULY touch:delivered");
    site.await_file("delivered");
}

#[test]
fn a_folder_that_a_release_has_stored_opens() {
    let site = Site::new();
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/folder-v2");
    for folder in ["", "mail", "set-aside", "extension-state"] {
        for entry in fs::read_dir(golden.join(folder)).unwrap().map(Result::unwrap) {
            if let Ok(contents) = fs::read(entry.path()) {
                let name = entry.file_name().into_string().unwrap();
                site.write(&format!(r".local\state\unwedge\{folder}\{name}"), contents);
            }
        }
    }
    let _broker = site.broker();
    assert_eq!(site.json("--scope team send --json sleeper hello")["outcome"], "queued");
    assert_eq!(site.json("status --json")["counters"]["queued_mail"], 7 + 1);
}

#[test]
fn a_second_broker_gives_way_and_a_deleted_pid_file_comes_back() {
    let site = Site::new();
    let broker = site.broker();
    let (code, output) = site.output("broker");
    assert!(code == 1 && output.contains(&format!("(pid {})", broker.0.id())), "{output}");

    fs::remove_file(site.path(r".local\state\unwedge\broker.pid")).unwrap();
    site.await_file(r".local\state\unwedge\broker.pid");
}

#[test]
fn a_lock_has_one_holder_even_across_a_brokers_death_and_passes_on_at_the_holders() {
    let site = Site::new();
    let broker = site.broker();
    let holder = site.start("lock db -- UNRULY daemon hang end touch:held hang");
    site.await_file("held");
    assert_eq!(site.output("lock db --timeout 1s -- UNRULY touch:second").0, 124);

    drop(broker);
    let _broker = site.start("broker");
    assert_eq!(site.output("lock db --timeout 3s -- UNRULY touch:second").0, 124);
    assert!(!site.path("second").exists());

    drop(holder);
    assert_eq!(site.output("lock db --timeout 1m -- UNRULY say:mine exit:7"), (7, "mine\n".into()));
    assert_eq!(site.alive(), 0);
}

#[test]
fn a_lock_inside_itself_is_refused() {
    let site = Site::new();
    let _broker = site.broker();
    let (code, output) = site.output("lock db -- UNWEDGE lock db -- UNRULY");
    assert!(code == 3 && output.contains("would deadlock"), "{output}");
}

#[test]
fn a_pi_client_finds_the_broker_at_pi_intercoms_name() {
    let site = Site::new();
    let _broker = site.start("broker --pi --exit-when-idle 1h");
    let agent = site.path(r".pi\agent").to_str().unwrap().to_lowercase();
    let words: Vec<&str> =
        agent.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = format!(r"\\.\pipe\pi-intercom-{}", words.join("-"));

    let mut pipe = None;
    eventually("the broker listens", || {
        pipe = File::options().read(true).write(true).open(&name).ok();
        pipe.is_some()
    });
    let mut pipe = pipe.unwrap();
    let session = json!({"name": "pi", "cwd": site.path(""), "model": "m", "pid": std::process::id(), "startedAt": 1, "lastActivity": 1});
    let frame = json!({"type": "register", "session": session}).to_string();
    pipe.write_all(&[&(frame.len() as u32).to_be_bytes(), frame.as_bytes()].concat()).unwrap();

    let mut length = [0; 4];
    pipe.read_exact(&mut length).unwrap();
    let mut answer = vec![0; u32::from_be_bytes(length) as usize];
    pipe.read_exact(&mut answer).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&answer).unwrap()["type"], "registered");
    // Our own commands find the same broker.
    site.await_session("pi");
}
