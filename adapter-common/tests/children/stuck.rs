//! Real programs that are stuck, and what a diagnosis says of each.
//!
//! Each case waits until its process shows the right kind. From then on, no diagnosis may give another,
//! except for `unknown`, and the report of the stopped run must give the right one. The same process is
//! also diagnosed without its system calls, as under Yama.

use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use unwedge_adapter::internal::why_without_system_calls;
use unwedge_smol::WaitKind::{self, *};
use unwedge_smol::{Command, Diagnosis, ProcessInfo, Report, Running, TerminalSize};

use crate::support::{self, AGES, Site, eventually};

struct Case {
    site: Site,
    command: Command,
    /// The start of the command line of the process that is judged.
    subject: &'static str,
    kind: WaitKind,
    details: Vec<String>,
    /// Whether the kind must also be found without the process's system calls.
    shows_in_wait_channel: bool,
    _servers: [TcpListener; 2],
    _queued: TcpStream,
}

/// In the script, `$SILENT` is the port of a server that never answers, and `$FULL` of one that cannot
/// take another connection.
fn case(script: &str, subject: &'static str, kind: WaitKind) -> Case {
    let site = Site::new();
    let [silent, full] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    rustix::net::listen(&full, 0).unwrap();
    let queued = TcpStream::connect(full.local_addr().unwrap()).unwrap();
    let port = |server: &TcpListener| server.local_addr().unwrap().port().to_string();

    // A version manager's shim would change the command lines.
    let path = format!("/usr/bin:/bin:/usr/sbin:{}", std::env::var("PATH").unwrap());
    let command = Command::shell(script).current_dir(site.path("")).timeout(AGES * 2);
    let command = command.env("HOME", site.path("")).env("PATH", path);
    let command = command.env("SILENT", port(&silent)).env("FULL", port(&full));
    Case {
        site,
        command,
        subject,
        kind,
        details: Vec::new(),
        shows_in_wait_channel: true,
        _servers: [silent, full],
        _queued: queued,
    }
}

fn python(code: &str, kind: WaitKind) -> Case {
    let imports = "import asyncio, fcntl, os, select, socket, struct, subprocess, threading, time";
    let code = format!("{imports}\nsilent = ('127.0.0.1', int(os.environ['SILENT']))\n{code}");
    case(r#"exec python3 -uc "$CODE""#, "python3 -uc", kind)
        .with(|command| command.env("CODE", code))
}

fn node(code: &str, kind: WaitKind) -> Case {
    case(r#"exec node -e "$CODE""#, "node -e", kind).with(|command| command.env("CODE", code))
}

impl Case {
    fn with(self, change: impl FnOnce(Command) -> Command) -> Self {
        Self { command: change(self.command), ..self }
    }

    fn saying(mut self, detail: &str) -> Self {
        self.details.push(detail.into());
        self
    }

    fn only_by_system_call(self) -> Self {
        Self { shows_in_wait_channel: false, ..self }
    }

    #[track_caller]
    fn check(self) -> Report {
        let Self { ref subject, ref kind, ref details, .. } = self;
        let find = |diagnosis: &Diagnosis| -> Option<ProcessInfo> {
            diagnosis
                .processes()
                .iter()
                .find(|process| process.command().starts_with(subject))
                .cloned()
        };
        let kind_in =
            |diagnosis: &Diagnosis| find(diagnosis).map(|process| process.waiting_for().kind());
        let is_right = |diagnosis: &Diagnosis| {
            let line = diagnosis.to_string();
            let says = |detail: &String| {
                line.contains(detail)
                    || find(diagnosis).unwrap().waiting_for().detail().contains(detail)
            };
            kind_in(diagnosis) == Some(*kind) && details.iter().all(says)
        };

        let running = self.command.spawn().unwrap();
        if *kind == Unknown {
            // Any program is unknown for a moment while it starts.
            smol::block_on(running.chunks().read_until("ready", AGES)).unwrap();
        }
        until(&running, || smol::block_on(running.why()), is_right);
        let by_channel = || why_without_system_calls(running.id()).unwrap();
        if self.shows_in_wait_channel {
            until(&running, by_channel, |diagnosis| kind_in(diagnosis) == Some(*kind));
        }

        for _ in 0..5 {
            for diagnosis in [smol::block_on(running.why()), by_channel()] {
                let found = kind_in(&diagnosis);
                assert!(found == Some(*kind) || found == Some(Unknown), "{diagnosis:#?}");
            }
        }
        until(&running, || smol::block_on(running.why()), is_right);
        let report = smol::block_on(running.cancel());
        assert!(is_right(report.diagnosis()), "{:#?}", report.diagnosis());
        self.site.assert_empty();
        report
    }
}

#[track_caller]
fn until(running: &Running, diagnose: impl Fn() -> Diagnosis, holds: impl Fn(&Diagnosis) -> bool) {
    let start = Instant::now();
    loop {
        let diagnosis = diagnose();
        if holds(&diagnosis) {
            return;
        }
        assert!(
            start.elapsed() < AGES && !running.is_finished(),
            "{diagnosis:#?}\n{}",
            running.stderr()
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Holds the lock `name` in a process outside the case's run.
fn hold(case: &Case, name: &str) -> Running {
    let script = format!("exec flock {name} sh -c 'echo held; exec sleep 600'");
    let holder =
        Command::shell(script).current_dir("/").env("LOCKS", case.site.path("")).spawn().unwrap();
    smol::block_on(holder.chunks().read_until("held", AGES)).unwrap();
    holder
}

// Locks.

#[test]
fn cargo_waits_for_its_lock_behind_a_process_outside_the_run() {
    let script = r#"mkdir src; touch src/lib.rs
        printf '[package]\nname = "a"\nedition = "2021"\n' > Cargo.toml
        CARGO_HOME=$PWD exec -a cargo "$CARGO" generate-lockfile --offline"#;
    let cargo = std::env::var("CARGO").unwrap_or(env!("CARGO").into());
    let case = case(script, "cargo", Lock).with(|command| command.env("CARGO", cargo));
    let holder = hold(&case, "$LOCKS/.package-cache");
    let held = format!("/.package-cache, held by {} (flock", holder.id());
    case.saying(&held).saying("(sleep 600), which ").check();
}

#[test]
fn crossed_locks_are_a_deadlock() {
    let script = "flock a sh -c 'touch 1; until [ -e 2 ]; do :; done; exec flock -x b true' &
        flock b sh -c 'touch 2; until [ -e 1 ]; do :; done; exec flock -x a true'; wait";
    let report = case(script, "flock -x", Lock)
        .saying("deadlock: ")
        .saying("/a, held")
        .saying("/b, held")
        .check();
    assert!(report.diagnosis().is_deadlock());
    assert_eq!(format!("{report:#}").matches("deadlock").count(), 1, "{report:#}");
}

#[test]
fn a_lock_is_held_by_whoever_has_the_file_that_its_dead_taker_locked() {
    let script = "exec 9>file; flock 9; flock -x file true 9>&-; exit";
    case(script, "flock -x", Lock)
        .saying("(bash -c -- …), ")
        .saying("deadlock")
        .only_by_system_call()
        .check();
}

#[test]
fn a_posix_lock_names_the_holder_of_its_own_range() {
    let code = "
def hold(name, start):
    code = f'import fcntl, time; f = open(\"db\", \"a\"); fcntl.lockf(f, fcntl.LOCK_EX, 1, {start}); print(); time.sleep(600)'
    subprocess.Popen(['python3', '-u', name, '-c', code], stdout=subprocess.PIPE).stdout.readline()
hold('-B', 0); hold('-E', 5)
fcntl.lockf(open('db', 'a'), fcntl.LOCK_EX, 1, 5)";
    let report = python(code, Lock).saying("/db, held by").saying("(python3 -u -E -c …)").check();
    assert!(!report.diagnosis().is_deadlock());
}

#[test]
fn a_process_can_deadlock_on_its_own_open_file_lock() {
    let code = "
files = [open('db', 'a'), open('db', 'a')]
for file in files: fcntl.fcntl(file, fcntl.F_OFD_SETLKW, struct.pack('hhqqi4x', fcntl.F_WRLCK, 0, 0, 0, 0))";
    python(code, Lock).saying("/db, held by").saying("deadlock").check();
}

// Input.

#[test]
fn git_waits_at_a_prompt_on_a_terminal() {
    let script = "exec git credential fill <<< url=https://example.invalid";
    let case = case(script, "git", Input).with(|command| command.pty(TerminalSize::default()));
    let prompt = r#"on the terminal, after printing "Username for 'https://example.invalid':""#;
    case.saying(prompt).only_by_system_call().check();
}

#[test]
fn python_waits_at_a_coloured_prompt_on_stdin() {
    let case = python(r"input('done\n\x1b[1mGo on?\x1b[0m ')", Input).with(Command::open_stdin);
    case.saying(r#"on stdin, after printing "Go on?""#).check();
}

#[test]
fn node_waits_for_a_line_in_its_event_loop() {
    let code =
        "readline.createInterface(process.stdin, process.stdout).question('Name? ', () => {})";
    node(code, Input).with(Command::open_stdin).saying("Name?").check();
}

#[test]
fn bash_reads_a_terminal_with_a_timeout() {
    let case = case("read -t 600 -p 'Sure? '", "bash", Input);
    case.with(|command| command.pty(TerminalSize::default()))
        .saying("Sure?")
        .only_by_system_call()
        .check();
}

// The network.

#[test]
fn curl_waits_for_a_silent_server() {
    let case = case("exec curl -s http://127.0.0.1:$SILENT", "curl", Network);
    case.saying("an answer from 127.0.0.1:").only_by_system_call().check();
}

#[test]
fn curl_is_still_connecting() {
    let case = case("exec curl -s http://127.0.0.1:$FULL", "curl", Network);
    case.saying("still connecting to 127.0.0.1:").only_by_system_call().check();
}

#[test]
fn node_waits_for_a_silent_server() {
    let code = "http.get(`http://127.0.0.1:${process.env.SILENT}`); setTimeout(() => {}, 6e5)";
    node(code, Network).saying("an answer from 127.0.0.1:").check();
}

#[test]
fn python_reads_a_silent_socket_on_a_thread() {
    let code = "threading.Thread(target=socket.create_connection(silent).recv, args=[1]).start()";
    python(code, Network)
        .saying("blocked, with another thread waiting for data from 127.0.0.1:")
        .check();
}

#[test]
fn python_cannot_send_more() {
    python("socket.create_connection(silent).sendall(bytes(1 << 25))", Network)
        .saying("to take more")
        .check();
}

#[test]
fn git_waits_for_a_silent_server_behind_its_helper() {
    let report = case("exec git ls-remote http://127.0.0.1:$SILENT/a", "git …", Pipe);
    let report = report.saying("an answer from 127.0.0.1:").only_by_system_call().check();
    assert_eq!(report.running()[0].waiting_for().kind(), Network);
}

#[test]
fn tokio_waits_for_a_silent_server() {
    if let Some(host) = support::host(module_path!(), "tokio_waits_for_a_silent_server") {
        let case = case(r#"exec -a tokio "$0" "$@""#, "tokio", Network).with(|command| {
            let variables = host.get_envs().map(|(name, value)| (name, value.unwrap()));
            command.arg(host.get_program()).args(host.get_args()).envs(variables)
        });
        case.saying("an answer from 127.0.0.1:").check();
        return;
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let address = format!("127.0.0.1:{}", std::env::var("SILENT").unwrap());
        let mut server = tokio::net::TcpStream::connect(address).await.unwrap();
        server.write_all(b"hello").await.unwrap();
        tokio::time::timeout(AGES * 3, server.read_u8()).await.unwrap().unwrap();
    });
}

// Servers.

#[test]
fn pythons_dev_server_listens() {
    let case = case("exec python3 -m http.server -b 127.0.0.1 0", "python3", Listening);
    case.saying("listening on 127.0.0.1:").only_by_system_call().check();
}

#[test]
fn a_node_dev_server_listens_beside_its_watcher_helper_and_console() {
    let code = "fs.watch('.', () => {}); child_process.spawn('cat'); process.stdin.resume();
        setInterval(() => {}, 6e4); http.createServer().listen(0, '127.0.0.1')";
    let report = node(code, Listening).with(Command::open_stdin).saying("on 127.0.0.1:").check();
    assert!(!format!("{report:#}").contains("cat"), "{report:#}");
}

#[test]
fn asyncio_listens_on_a_unix_socket() {
    let code = "
async def main(): await (await asyncio.start_unix_server(print, 'app.sock')).serve_forever()
asyncio.run(main())";
    python(code, Listening).saying("listening on app.sock").check();
}

#[test]
fn python_blocks_in_accept() {
    python("socket.create_server(('127.0.0.1', 0)).accept()", Listening).check();
}

#[test]
#[ignore = "needs nats-server; CI runs it"]
fn a_go_server_listens() {
    case("exec nats-server -a 127.0.0.1 -p -1", "nats-server", Listening)
        .saying("on 127.0.0.1:")
        .check();
}

// Pipes and children.

#[test]
fn nobody_opens_a_fifo() {
    case("mkfifo queue; exec cat queue", "cat", Pipe).saying("other end of the FIFO queue").check();
}

#[test]
fn nobody_writes_to_a_fifo() {
    let case = case("mkfifo queue; sleep 600 > queue & exec cat queue", "cat", Pipe);
    case.saying("/queue, whose other end is with").saying("(sleep 600)").check();
}

#[test]
fn a_pipe_is_full() {
    case("yes | sleep 600", "yes", Pipe)
        .saying("yes ")
        .saying("a full pipe")
        .saying("(sleep 600)")
        .check();
}

#[test]
fn a_parent_that_waits_before_it_reads_is_in_a_deadlock() {
    let case = python("subprocess.Popen('yes', stdout=subprocess.PIPE).wait()", Child);
    case.saying("deadlock: ").saying("(yes) ").saying("a full pipe").check();
}

#[test]
fn the_reader_of_a_pipeline_waits_for_its_writer_and_not_for_input() {
    let report = case("sleep 600 | tail -5", "tail", Pipe).saying("(sleep 600)").check();
    assert_eq!(report.running()[0].command(), "sleep 600");
}

#[test]
fn node_waits_for_a_child() {
    let case = node("child_process.spawn('sleep', [600], { stdio: 'inherit' })", Child);
    case.saying("(sleep 600)").only_by_system_call().check();
}

#[test]
fn node_reads_from_a_child() {
    node("child_process.execFile('sleep', [600])", Pipe).saying("(sleep 600)").check();
}

#[test]
fn timeout_waits_for_a_child() {
    case("exec timeout --foreground 600 sleep 700", "timeout", Child).saying("(sleep 700)").check();
}

// Work, sleep and stops.

#[test]
fn a_thread_spins_while_the_main_thread_waits_for_input() {
    let code = "
def spin():
    while True: pass
threading.Thread(target=spin).start(); print('spinning'); input()";
    let case = python(code, Cpu).with(Command::open_stdin);
    case.saying("of CPU time in").check();
}

#[test]
fn a_sleeper_does_not_wait_for_its_open_stdin() {
    python("time.sleep(600)", Sleep).with(Command::open_stdin).check();
}

#[test]
fn a_sleeper_does_not_wait_for_its_sockets() {
    let code = "kept = socket.create_connection(silent), socket.create_server(('127.0.0.1', 0))
select.select([], [], [], 600)";
    python(code, Sleep).only_by_system_call().check();
}

#[test]
fn node_waits_for_a_timer() {
    node("setTimeout(() => {}, 6e5)", Sleep)
        .with(Command::open_stdin)
        .only_by_system_call()
        .check();
}

#[test]
fn asyncio_sleeps() {
    python("asyncio.run(asyncio.sleep(600))", Sleep).only_by_system_call().check();
}

#[test]
fn a_process_has_stopped_itself() {
    case("kill -STOP $$", "bash", Stopped).check();
}

#[test]
fn a_pause_does_not_hide_a_sleep() {
    let case = case("exec sleep 600", "sleep", Sleep);
    let running = case.command.spawn().unwrap();
    let sleeps =
        |diagnosis: &Diagnosis| diagnosis.to_string() == "it is running sleep 600 (sleeping)";
    until(&running, || smol::block_on(running.why()), sleeps);
    smol::block_on(running.pause());
    running.resume();
    until(&running, || smol::block_on(running.why()), sleeps);
}

// Evidence that would mislead.

#[test]
fn a_mutex_is_not_explained_by_a_sleeping_helper() {
    let code = "threading.Thread(target=time.sleep, args=[600]).start()
mutex = threading.Lock(); mutex.acquire(); print('ready'); mutex.acquire()";
    python(code, Unknown).check();
}

#[test]
fn a_timer_is_not_explained_by_an_idle_connection() {
    let code = "
async def main():
    kept = await asyncio.open_connection(*silent); print('ready'); await asyncio.sleep(600)
asyncio.run(main())";
    python(code, Unknown).check();
}

#[test]
fn a_parent_that_polls_its_child_is_not_sleeping() {
    python("child = subprocess.Popen(['sleep', '600']); print('ready'); child.wait(600)", Unknown)
        .check();
}

#[test]
fn a_client_with_a_listener_is_not_called_a_server() {
    let code = "net.createServer().listen(0, '127.0.0.1');
        net.connect(process.env.SILENT, '127.0.0.1').write('hi', () => console.log('ready'))";
    node(code, Unknown).check();
}

#[test]
fn a_server_on_a_helper_thread_does_not_hide_the_main_threads_wait() {
    let code =
        "threading.Thread(target=socket.create_server(('127.0.0.1', 0)).accept).start(); input()";
    python(code, Input).with(Command::open_stdin).check();
}

#[test]
fn a_read_with_a_timeout_is_in_no_deadlock() {
    let code = "ours, theirs = socket.socketpair()
ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack('ll', 600, 0))
subprocess.Popen('cat', stdin=theirs); theirs.close(); ours.recv(1)";
    assert!(
        !python(code, Pipe).saying("(cat)").only_by_system_call().check().diagnosis().is_deadlock()
    );
}

#[test]
fn a_forked_worker_is_in_no_deadlock_while_its_parent_can_feed_it() {
    let code = "reader, writer = os.pipe()
if os.fork(): time.sleep(600)
print(os.getpid()); os.read(reader, 1)";
    let case = python(code, Pipe);
    let running = case.command.spawn().unwrap();
    let worker = smol::block_on(running.chunks().read_until("\n", AGES))
        .unwrap()
        .text()
        .trim()
        .parse()
        .unwrap();
    let names_parent = |diagnosis: &Diagnosis| {
        assert!(!diagnosis.is_deadlock(), "{diagnosis}");
        diagnosis.to_string().contains(&format!("is with {} (", running.id()))
    };
    until(&running, || smol::block_on(unwedge_smol::why(worker)).unwrap(), names_parent);
}

#[test]
fn processes_that_take_turns_are_in_no_deadlock() {
    let script = "coproc cat; echo ready; while echo >&${COPROC[1]}; do read <&${COPROC[0]}; done";
    let case = case(script, "bash", Unknown);
    let running = case.command.spawn().unwrap();
    eventually("they talk", || running.stdout().total() > 0);
    for _ in 0..40 {
        let diagnosis = smol::block_on(running.why());
        assert!(diagnosis.processes().len() == 2 && !diagnosis.is_deadlock(), "{diagnosis:#?}");
    }
}

#[test]
fn a_files_name_cannot_control_a_terminal() {
    let case = case(r"mkfifo $'a\e[2J\nb'; exec cat $'a\e[2J\nb'", "cat", Pipe);
    case.saying(r"FIFO a\u{1b}[2J\nb").check();
}

#[test]
fn a_process_that_hides_from_its_user_shows_only_its_work() {
    let hide = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)";
    python(&format!("{hide}\nwhile True: pass"), Cpu).check();
    // Nothing is hidden from root.
    let kind = if rustix::process::geteuid().is_root() { Input } else { Unknown };
    python(&format!("{hide}; input('ready')"), kind).with(Command::open_stdin).check();
}

#[test]
fn a_tree_that_is_too_large_for_the_budget_is_still_diagnosed_in_part() {
    let script = "for _ in {1..1500}; do sleep 600 & done; echo ready; wait";
    let running = Command::shell(script).timeout(AGES).spawn().unwrap();
    smol::block_on(running.chunks().read_until("ready", AGES)).unwrap();
    let report = smol::block_on(running.cancel());
    assert!(report.diagnosis().has_cause(), "{report:#}");
}
