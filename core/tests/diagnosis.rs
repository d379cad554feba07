//! The judgement of snapshots that real programs cannot be made to give on demand.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use unwedge_core::run::internal::snapshot::*;
use unwedge_core::run::internal::{Circumstances, Form, Pid, Transcript, diagnose, find_prompt};
use unwedge_core::run::{Capture, Diagnosis, Keep, Stream, WaitKind};

fn thread(activity: Activity) -> Thread {
    let interval = Duration::from_millis(15);
    let progress = Progress { interval, cpu_time: Some(Duration::ZERO), is_still_at_it: true };
    Thread { is_main: true, activity, timeout: Timeout::Never, progress }
}

fn helper(activity: Activity) -> Thread {
    Thread { is_main: false, ..thread(activity) }
}

fn process(pid: u32, threads: impl Into<Vec<Thread>>) -> Observed {
    let (command, threads) = (format!("p{pid}"), threads.into());
    Observed { pid: Pid(pid), parent: None, command, role: Role::Member, cpu: None, threads }
}

fn lock(holder: u32) -> Activity {
    Activity::Lock(Lock { path: Some("/lock".into()), holder: Some(Pid(holder)) })
}

fn pipe(peers: impl IntoIterator<Item = u32>, is_stdin: bool) -> Descriptor {
    let peers = peers.into_iter().map(Pid).collect();
    Descriptor::Pipe(PipeEnd {
        fifo: None,
        direction: Direction::Read,
        is_stdin,
        peers,
        has_all_peers: true,
    })
}

fn judge(processes: impl Into<Vec<Observed>>) -> Diagnosis {
    diagnose(
        &Snapshot { processes: processes.into(), is_partial: false },
        &Circumstances::default(),
    )
}

fn kind(threads: impl Into<Vec<Thread>>) -> WaitKind {
    judge([process(1, threads)]).processes()[0].waiting_for().kind()
}

#[test]
fn a_state_that_passes_in_a_moment_needs_a_second_look() {
    let with = |activity, millis, is_still_at_it| {
        let mut thread = thread(activity);
        thread.progress.cpu_time = Some(Duration::from_millis(millis));
        thread.progress.is_still_at_it = is_still_at_it;
        kind([thread])
    };
    assert_eq!(with(Activity::Uninterruptible, 0, true), WaitKind::Disk);
    assert_eq!(with(Activity::Uninterruptible, 0, false), WaitKind::Unknown);
    assert_eq!(with(Activity::Running, 2, true), WaitKind::Cpu);
    assert_eq!(with(Activity::Running, 2, false), WaitKind::Unknown);
    assert_eq!(with(Activity::Running, 0, true), WaitKind::Unknown, "it has only been woken");
    assert_eq!(with(Activity::Sleep(None), 12, false), WaitKind::Cpu, "it rests only briefly");
}

#[test]
fn evidence_for_two_kinds_gives_neither_unless_one_is_a_lock() {
    let terminal = || Activity::Transfer(Descriptor::Terminal);
    assert_eq!(kind([]), WaitKind::Unknown);
    assert_eq!(kind([thread(terminal()), helper(Activity::Parked)]), WaitKind::Input);
    assert_eq!(kind([thread(terminal()), helper(Activity::Unknown)]), WaitKind::Unknown);
    assert_eq!(kind([thread(Activity::Sleep(None)), helper(terminal())]), WaitKind::Unknown);
    assert_eq!(kind([thread(terminal()), helper(lock(2))]), WaitKind::Lock);
    assert_eq!(
        kind([thread(terminal()), helper(Activity::Running)]),
        WaitKind::Unknown,
        "it may be starved"
    );
}

#[test]
fn a_servers_stdin_counts_only_if_it_waits_for_nothing_else() {
    let kind_of_server = |descriptors| {
        let processes = vec![process(1, [thread(Activity::EventLoop(descriptors))])];
        let server = Circumstances { serves_stdin: true, ..Circumstances::default() };
        diagnose(&Snapshot { processes, is_partial: false }, &server).processes()[0]
            .waiting_for()
            .kind()
    };
    let connection =
        Connection { peer: "db".into(), direction: Direction::Read, stage: Stage::Unanswered };
    let both = vec![pipe([9], true), Descriptor::Connection(connection)];
    assert_eq!(kind_of_server(vec![pipe([9], true)]), WaitKind::Input);
    assert_eq!(kind_of_server(both.clone()), WaitKind::Network);
    assert_eq!(kind([thread(Activity::EventLoop(both))]), WaitKind::Unknown);
}

#[test]
fn a_cycle_is_a_deadlock_only_if_nothing_else_can_end_it() {
    let cycle_with =
        |threads: Vec<Thread>| vec![process(1, [thread(lock(2))]), process(2, threads)];
    assert_eq!(
        judge(cycle_with(vec![thread(lock(1)), helper(Activity::Parked)])).to_string(),
        "deadlock: 1 (p1) was waiting for a lock on /lock, held by 2 (p2), which was waiting for a lock \
         on /lock, held by 1 (p1)"
    );

    let mut has_run = thread(lock(1));
    has_run.progress.cpu_time = Some(Duration::from_micros(1));
    let mut is_woken = thread(lock(1));
    is_woken.progress.is_still_at_it = false;
    let has_timeout = Thread { timeout: Timeout::Set, ..helper(Activity::Parked) };
    let has_timer = helper(Activity::EventLoop(vec![Descriptor::Timer]));
    for threads in [
        vec![has_run],
        vec![is_woken],
        vec![thread(lock(1)), has_timeout],
        vec![thread(lock(1)), has_timer],
    ] {
        let diagnosis = judge(cycle_with(threads));
        assert!(
            !diagnosis.is_deadlock()
                && diagnosis.to_string().starts_with("p1 was waiting for a lock")
        );
    }

    let partial = Snapshot { processes: cycle_with(vec![thread(lock(1))]), is_partial: true };
    assert!(!diagnose(&partial, &Circumstances::default()).is_deadlock());
}

#[test]
fn the_line_leads_with_the_cause_and_follows_it_out_of_the_tree() {
    let child_of = |parent, process| Observed { parent: Some(Pid(parent)), ..process };
    let outside = |process| Observed { role: Role::Outsider, ..process };
    let diagnosis = judge([
        process(1, [thread(Activity::Child(None))]),
        child_of(1, process(2, [thread(Activity::Sleep(None))])),
        child_of(1, process(3, [thread(lock(7))])),
        outside(process(7, [thread(Activity::Child(None))])),
        outside(child_of(7, process(8, [thread(Activity::Child(None))]))),
        outside(child_of(8, process(9, [thread(Activity::Transfer(Descriptor::Terminal))]))),
    ]);
    assert_eq!(
        diagnosis.to_string(),
        "p3 was waiting for a lock on /lock, held by 7 (p7), which was waiting for its descendant 9 (p9), \
         which was waiting for input on the terminal; it was also running p2 (sleeping)"
    );
    assert_eq!(
        Vec::from_iter(diagnosis.processes().iter().map(|process| process.pid())),
        [3, 2, 1]
    );
}

#[test]
fn with_no_evidence_a_child_comes_before_its_parent() {
    let child = Observed { parent: Some(Pid(1)), ..process(2, []) };
    assert_eq!(judge([process(1, []), child]).to_string(), "it was running p2, p1");
}

#[test]
fn a_prompt_is_a_whole_unfinished_line() {
    let prompt = |cap, stdout: &str, stderr: &str| {
        let mut transcript = Transcript::new(Capture::new(cap, Keep::Ends), Form::Raw);
        transcript.push(Stream::Stdout, stdout.as_bytes());
        transcript.push(Stream::Stderr, stderr.as_bytes());
        find_prompt(&transcript)
    };
    assert_eq!(prompt(999, "a\nName: ", "warning\n").as_deref(), Some("Name:"));
    assert_eq!(prompt(999, "...", "9%\rKey? ").as_deref(), Some("Key?"));
    assert_eq!(prompt(999, "done\n", ""), None);
    assert_eq!(prompt(999, &"x".repeat(301), ""), None);
    assert_eq!(prompt(8, "API_KEY=hunter2", ""), None, "its start is lost");
    assert_eq!(prompt(8, "a long line\nOk?", "").as_deref(), Some("Ok?"));

    for form in [Form::Raw, Form::Clean] {
        let mut transcript = Transcript::new(Capture::new(999, Keep::Ends), form);
        transcript.push(Stream::Stderr, b"45%");
        transcript.push(Stream::Stdout, b"Name: ");
        assert_eq!(find_prompt(&transcript).as_deref(), Some("Name:"));
    }
}

proptest! {
    /// Each process reads a pipe that any of some others can write to, or sleeps if there are none.
    #[test]
    fn a_process_is_deadlocked_exactly_if_no_chain_of_writers_leads_to_a_sleeper(
        writers in prop::collection::vec(prop::collection::btree_set(0..8u32, 0..3), 8),
    ) {
        let processes = Vec::from_iter((0..).zip(&writers).map(|(pid, writers)| {
            let read = Activity::Transfer(pipe(writers.iter().copied(), false));
            process(pid, [thread(if writers.is_empty() { Activity::Sleep(None) } else { read })])
        }));
        let diagnosis = judge(processes);

        let mut any_is_stuck = false;
        for process in diagnosis.processes() {
            let mut reached = BTreeSet::from([process.pid()]);
            for _ in 0..8 {
                reached.extend(reached.clone().iter().flat_map(|&pid| &writers[pid as usize]));
            }
            let is_stuck = reached.iter().all(|&pid| !writers[pid as usize].is_empty());
            prop_assert_eq!(process.waiting_for().detail().ends_with("in a deadlock"), is_stuck);
            any_is_stuck |= is_stuck;
        }
        prop_assert_eq!(diagnosis.is_deadlock(), any_is_stuck);
        prop_assert_eq!(diagnosis.to_string().starts_with("deadlock: "), any_is_stuck);
    }
}
