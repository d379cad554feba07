//! The figures to show, and their targets. An id is criterion's `group/name`, or one given to
//! `unwedge_benches::record`.

use Measure::{Alone, Cost, Extra, Speed};
use Target::{AtLeast, AtMost};

pub struct Row {
    pub work: &'static str,
    pub id: &'static str,
    pub measure: Measure,
    pub target: Target,
}

pub enum Measure {
    /// Our time over that of a peer, given by its id and its name.
    Cost(&'static str, &'static str),
    /// The peer's time over ours.
    Speed(&'static str, &'static str),
    /// Our time less that of a peer, in milliseconds.
    Extra(&'static str, &'static str),
    /// The figure itself, divided by a scale and followed by a unit.
    Alone(f64, &'static str),
}

pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// A peer's own figure, for comparison.
    None,
}

const fn row(work: &'static str, id: &'static str, measure: Measure, target: Target) -> Row {
    Row { work, id, measure, target }
}

const MIB: Measure = Alone(1_048_576.0, " MiB");
const MILLIS: Measure = Alone(1e6, " ms");
const STD: Measure = Cost("spawn/std", "std");
const SMALL_STD: Measure = Cost("large-host/std-while-small", "std from a small host");
const LOOP: Measure = Speed("drain/read-loop", "8 KiB reads");
const PIPELINE: Measure = Speed("drain/timeout-tail", "`timeout` into `tail`");
const NATS: Measure = Cost("broker/nats", "nats-server");
const RELAY: Measure = Cost("broker/relay", "a bare relay");
const NONE_PENDING: Measure = Cost("broker/0", "none pending");

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row("Spawn, unwedge-tokio", "spawn/unwedge-tokio", STD, AtMost(1.25)),
    row("Spawn, unwedge-smol", "spawn/unwedge-smol", STD, AtMost(1.25)),
    row("Spawn, tokio", "spawn/tokio", STD, Target::None),
    row("Spawn, async-process", "spawn/async-process", STD, Target::None),
    row("Spawn, processkit", "spawn/processkit", STD, Target::None),
    row("2 GiB host on a terminal, unwedge-tokio", "large-host/unwedge-tokio", SMALL_STD, AtMost(1.25)),
    row("2 GiB host on a terminal, unwedge-smol", "large-host/unwedge-smol", SMALL_STD, AtMost(1.25)),
    row("2 GiB host on a terminal, std", "large-host/std", SMALL_STD, Target::None),
    row("2 GiB host on a terminal, tokio", "large-host/tokio", SMALL_STD, Target::None),
    row("2 GiB host on a terminal, async-process", "large-host/async-process", SMALL_STD, Target::None),
    row("2 GiB host on a terminal, processkit", "large-host/processkit", SMALL_STD, Target::None),
    row("Drain 4 GiB, head, unwedge-tokio", "drain/head-tokio", LOOP, AtLeast(1.5)),
    row("Drain 4 GiB, head, unwedge-smol", "drain/head-smol", LOOP, AtLeast(1.5)),
    row("Drain 4 GiB, both ends, unwedge-tokio", "drain/ends-tokio", LOOP, AtLeast(1.3)),
    row("Drain 4 GiB, both ends, unwedge-smol", "drain/ends-smol", LOOP, AtLeast(1.3)),
    row("Drain 4 GiB, `unwedge run`", "drain/command", PIPELINE, AtLeast(1.5)),
    row("Drain 4 GiB, peak resident memory", "drain/command-peak", MIB, AtMost(12.0)),
    row("1 GiB through a piped `cat`, peak resident memory", "piped/peak", MIB, AtMost(16.0)),
    row("`unwedge run -- /bin/true`", "command/unwedge", Cost("command/timeout", "`timeout`"), AtMost(1.8)),
    row("Stop 48 runs among 3,000 processes", "stop/in-a-crowd", Cost("stop/alone", "among none"), AtMost(1.2)),
    row("A command through `unwedge shell`", "agent-shell/launcher", Extra("agent-shell/bash", "`bash -c`"), AtMost(5.0)),
    row("A command of a `Shell`", "shell/persistent", Cost("shell/plain", "`bash -c`"), Target::None),
    row("Diagnose 100 sleepers", "why/sleepers", MILLIS, AtMost(50.0)),
    row("Diagnose a pipeline of 100", "why/pipeline", MILLIS, AtMost(50.0)),
    row("Diagnose 100 with a lock and a spinner", "why/locks-and-a-spinner", MILLIS, AtMost(50.0)),
    row("A round trip through a piped child", "round-trip/unwedge", Cost("round-trip/tokio", "`tokio::process`"), AtMost(1.15)),
    row("A call through `guard`", "guard/guard", Cost("guard/relay", "a bare relay"), AtMost(1.3)),
    row("A call through `guard`", "guard/guard", Cost("guard/direct", "nothing between"), Target::None),
    row("An MCP call, 10,000 tool files", "tool-files/10000", Cost("tool-files/1", "one file"), AtMost(1.5)),
    row("Idle MCP server, 10,000 tool files", "tool-files/idle", Alone(0.01, "% of a core"), AtMost(1.0)),
    row("Broker CPU for an ask and its reply", "broker/0", RELAY, AtMost(1.4)),
    row("Broker CPU for an ask and its reply", "broker/0", NATS, Target::None),
    row("Broker CPU, 1,000 asks pending", "broker/1000", NONE_PENDING, AtMost(1.3)),
    row("Broker CPU, 100,000 asks pending", "broker/100000", NONE_PENDING, AtMost(1.3)),
    row("Broker CPU for a chain of 3,000 lock waits", "lock-chain/3000", Cost("lock-chain/300", "300"), AtMost(20.0)),
    row("A synced message, with 32 senders", "mail/32", Speed("mail/1", "with one"), AtLeast(5.0)),
    row("Idle broker, resident memory", "idle/resident", MIB, AtMost(5.0)),
    row("Idle broker, each of 4,000 sessions", "idle/each-session", Alone(1024.0, " KiB"), AtMost(16.0)),
    row("Idle broker, in 10 s", "idle/wake-ups", Alone(1.0, " wake-ups"), AtMost(0.0)),
    row("Hub, one thread", "one-thread/hub", Cost("one-thread/channel", "a bare channel"), AtMost(2.5)),
    row("Hub, one thread", "one-thread/hub", Cost("one-thread/rsactor", "rsactor"), AtMost(0.9)),
    row("Hub, two threads", "two-threads/hub", Cost("two-threads/channel", "a bare channel"), AtMost(2.5)),
    row("Hub, two threads", "two-threads/hub", Cost("two-threads/rsactor", "rsactor"), AtMost(0.9)),
    row("Acquire and release on the hub", "pool/hub", Cost("pool/semaphore", "tokio's `Semaphore`"), AtMost(3.0)),
    row("The same in a task of its own", "pool/task", Cost("pool/hub", "without"), Target::None),
    row("Build and drain a queue of 10,000", "pool/queue-10000", Cost("pool/queue-1000", "1,000"), AtMost(20.0)),
    row("Ledger, admit and end, 10 edges", "ledger/10", Cost("released/10", "0.1.0"), AtMost(0.5)),
    row("Ledger, admit and end, 100,000 edges", "ledger/100000", Cost("ledger/10", "10 edges"), Target::None),
    row("Chain of 100,000, grown at its head", "chain/head-100000", Cost("chain/head-10000", "10,000"), AtMost(20.0)),
    row("Chain of 100,000, grown at its tail", "chain/tail-100000", Cost("chain/tail-10000", "10,000"), AtMost(20.0)),
];
