//! Numbered messages to real servers, while those are stopped, paused and killed and the broker is
//! restarted. Afterwards every number must be accounted for.
//!
//! `UNWEDGE_SOAK_SEED` and `UNWEDGE_SOAK_FAULTS` choose another run, or a longer one. The seed fixes
//! every choice, but not the order in which the system runs the processes.

#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use unwedge_tokio::{AskError, MessageId, Place, Session};

use self::common::{Process, Sandbox, TEST_TIMEOUT};

const WORKERS: usize = 3;
const HANDLER: &str = r#"read -r number && echo "$number" >>"$0.log""#;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// A worker ends on this signal, and another takes its name.
    End(Signal),
    /// A worker is paused, or goes on.
    Pause,
    Restart(Signal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Accepted,
    Refused,
    /// The broker went before it had answered.
    Unknown,
}

#[test]
fn with_receivers_and_a_broker_that_are_killed() {
    use Fault::*;
    let (term, kill) = (Signal::TERM, Signal::KILL);
    soak(&[End(term), End(kill), Pause, Restart(term), Restart(kill)]);
}

#[test]
fn while_no_receiver_ends_nothing_comes_twice() {
    assert_eq!(soak(&[Fault::Pause, Fault::Pause, Fault::Restart(Signal::TERM)]), 0);
}

/// Returns how many times a message was handled again.
fn soak(faults: &[Fault]) -> usize {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut rng = Rng::with_seed(setting("UNWEDGE_SOAK_SEED", 1));
    let sandbox = Sandbox::new();
    let mut broker = sandbox.broker(&[]);
    let mut workers = Vec::from_iter((0..WORKERS).map(|seat| Worker::start(&sandbox, seat)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let sender = Session::builder(Place::in_folder(sandbox.dir())).name("sender");
    let (sender, choices) = (runtime.block_on(sender.connect()).unwrap(), rng.fork());

    let sent = std::thread::scope(|scope| {
        let breaking = scope.spawn(|| {
            for _ in 0..setting("UNWEDGE_SOAK_FAULTS", 40) {
                std::thread::sleep(Duration::from_millis(rng.u64(..250)));
                let seat = rng.usize(..WORKERS);
                match faults[rng.usize(..faults.len())] {
                    Fault::Pause => workers[seat].toggle(),
                    Fault::End(signal) => {
                        workers[seat].end(signal);
                        workers[seat] = Worker::start(&sandbox, seat);
                    }
                    Fault::Restart(signal) => {
                        broker.signal(signal);
                        broker.finish();
                        broker = sandbox.broker(&[]);
                    }
                }
            }
            workers.iter_mut().filter(|worker| worker.paused).for_each(Worker::toggle);
        });
        runtime.block_on(send_until(&sender, choices, || breaking.is_finished()))
    });
    let told = runtime.block_on(settle(&sender));
    account(&sandbox, &sent, &told)
}

/// The id of each number's message, and its verdict.
async fn send_until(
    sender: &Session,
    mut rng: Rng,
    is_over: impl Fn() -> bool,
) -> Vec<(MessageId, Verdict)> {
    let mut sent = Vec::new();
    while !is_over() {
        let text = format!("{}\n{}", sent.len(), "x".repeat(rng.usize(..20_000)));
        let sending = sender.send(format!("w{}", rng.usize(..WORKERS)), text);
        let id = sending.id();
        let verdict = match sending.await {
            Ok(_) => Verdict::Accepted,
            Err(AskError::BrokerLost) => Verdict::Unknown,
            Err(
                AskError::NotFound { .. } | AskError::Ambiguous { .. } | AskError::Limit { .. },
            ) => Verdict::Refused,
            Err(error) => panic!("{error}"),
        };
        sent.push((id, verdict));
        tokio::time::sleep(Duration::from_millis(rng.u64(..10))).await;
    }
    sent
}

/// Waits until the broker holds no message, and returns those that it has given up on.
async fn settle(sender: &Session) -> Vec<MessageId> {
    let is_held = |(name, count): (&str, u64)| {
        matches!(name, "queued_mail" | "unsaved_messages") && count > 0
    };
    let drained = async {
        while !sender.broker_status().await.is_ok_and(|status| !status.counters().any(is_held)) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(3 * TEST_TIMEOUT, drained).await.expect("messages stay with the broker");
    sender.close().await;
    let mut told = Vec::new();
    while let Some(news) = sender.undelivered().await {
        told.push(news.id().clone());
    }
    told
}

fn account(sandbox: &Sandbox, sent: &[(MessageId, Verdict)], told: &[MessageId]) -> usize {
    let (mut handled, mut again) = (BTreeSet::new(), 0);
    for seat in 0..WORKERS {
        let (log, mut latest) = (sandbox.home().join(format!("w{seat}.log")), None);
        for number in
            fs::read_to_string(log).unwrap().lines().map(|it| it.parse::<usize>().unwrap())
        {
            let is_new = handled.insert(number);
            assert!(!is_new || latest.replace(number) < Some(number), "{number} was overtaken");
            again += usize::from(!is_new);
        }
    }
    // The sender may have been reconnecting when one was set aside.
    let files = fs::read_dir(sandbox.dir().join("set-aside")).into_iter().flatten();
    let set_aside: String =
        files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    for (number, (id, verdict)) in sent.iter().enumerate() {
        let given_up = told.contains(id) || set_aside.contains(&format!("\"{id}\""));
        let fate = match (handled.contains(&number), verdict) {
            (true, Verdict::Refused) => panic!("{number} was refused, and handled"),
            (true, _) => "handled",
            (false, Verdict::Accepted) if given_up => "given up",
            (false, Verdict::Accepted) => panic!("{number} was accepted, and lost"),
            (false, _) => "not handled",
        };
        *counts.entry((*verdict, fate)).or_default() += 1;
    }
    println!("{counts:?}, and {again} again");
    assert!(counts[&(Verdict::Accepted, "handled")] >= 20, "{counts:?}");
    again
}

struct Worker {
    process: Process,
    paused: bool,
}

impl Worker {
    fn start(sandbox: &Sandbox, seat: usize) -> Self {
        let name = format!("w{seat}");
        let mut command =
            sandbox.unwedge(&["serve", "--as", &name, "--", "sh", "-c", HANDLER, &name]);
        // Given only the socket, it starts no broker of its own.
        let mut process =
            Process::spawn(command.env("UNWEDGE_SOCKET", sandbox.socket()).stderr(Stdio::piped()));
        let mut line = String::new();
        BufReader::new(process.stderr.take().unwrap()).read_line(&mut line).unwrap();
        assert!(line.contains("serving as"), "{line}");
        Self { process, paused: false }
    }

    fn toggle(&mut self) {
        self.paused = !self.paused;
        self.process.signal(if self.paused { Signal::STOP } else { Signal::CONT });
    }

    fn end(&mut self, signal: Signal) {
        if self.paused && signal != Signal::KILL {
            self.toggle();
        }
        self.process.signal(signal);
        self.process.finish();
    }
}
