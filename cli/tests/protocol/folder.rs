//! One broker for a folder, and only its owner in it.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Signal, geteuid};
use serde_json::json;
use unwedge_tokio::{Place, Session};

use crate::asks::pending_on;
use crate::client::Client;
use crate::common::{Process, Sandbox, eventually};
use crate::extensions::{commit, owner, result};
use crate::pattern::DeliveryStatus;
use crate::rig::{PI, Rig, sessions, sessions_on, tree};

const NOBODY: u32 = 65534;

/// Runs a broker that must refuse to start, and returns what it says.
#[track_caller]
fn refusal(command: &mut Command) -> String {
    let (mut broker, mut stderr) = (Process::spawn(command.stderr(Stdio::piped())), String::new());
    assert_eq!(broker.finish().code(), Some(1));
    broker.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
    stderr
}

fn pid_file(rig: &Rig) -> u32 {
    fs::read_to_string(rig.path("broker.pid")).unwrap().trim().parse().unwrap()
}

#[test]
fn sigterm_and_sigint_remove_the_pid_file_and_the_socket() {
    for signal in [Signal::TERM, Signal::INT] {
        let (mut rig, [_a]) = sessions();
        assert_eq!(pid_file(&rig), rig.broker.id());
        rig.broker.signal(signal);
        assert!(rig.broker.finish().success());
        assert!(!rig.sandbox.socket().exists() && !rig.path("broker.pid").exists());
    }
}

#[test]
fn a_running_broker_is_not_displaced_even_when_frozen() {
    let mut rig = Rig::new();
    for signal in [Signal::STOP, Signal::CONT] {
        rig.broker.signal(signal);
        assert!(refusal(&mut rig.sandbox.unwedge(&["broker"])).contains("already running"));
        assert_eq!(pid_file(&rig), rig.broker.id());
    }
    rig.join("a");
}

#[test]
fn a_foreign_listener_is_not_displaced() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.dir()).unwrap();
    fs::write(sandbox.dir().join("broker.pid"), "theirs").unwrap();
    let _listener = UnixListener::bind(sandbox.socket()).unwrap();
    let inode = fs::metadata(sandbox.socket()).unwrap().ino();
    assert!(refusal(&mut sandbox.unwedge(&["broker", "--pi"])).contains("already running"));
    assert_eq!(fs::metadata(sandbox.socket()).unwrap().ino(), inode);
    assert_eq!(fs::read_to_string(sandbox.dir().join("broker.pid")).unwrap(), "theirs");
}

#[test]
fn of_many_that_start_at_once_on_stale_files_one_wins() {
    let mut rig = Rig::new();
    fs::write(rig.path("broker.spawn.lock"), "pi's").unwrap();
    // A pid that is in use, one that is not, and none at all.
    for stale in [std::process::id().to_string(), "4194303".into(), "\0junk".into()] {
        rig.stop(Signal::KILL);
        fs::write(rig.path("broker.pid"), stale).unwrap();
        let start = |_| Process::spawn(rig.sandbox.unwedge(&["broker"]).stderr(Stdio::null()));
        let mut racers: Vec<_> = (0..8).map(start).collect();
        rig.broker = eventually("one is left", || {
            racers.retain_mut(|it| {
                it.try_wait().unwrap().inspect(|end| assert!(!end.success())).is_none()
            });
            (racers.len() < 2).then(|| racers.pop().unwrap())
        });
        eventually("it listens", || rig.sandbox.broker_pid());
        assert_eq!(pid_file(&rig), rig.broker.id());
        rig.join("a");
    }
    rig.stop(Signal::TERM);
    assert_eq!(fs::read_to_string(rig.path("broker.spawn.lock")).unwrap(), "pi's");
}

#[test]
fn a_socket_path_that_is_too_long_is_named() {
    let (sandbox, name) = (Sandbox::new(), "x".repeat(110));
    let said = refusal(&mut sandbox.unwedge(&["broker", "--dir", &name]));
    assert!(said.contains("too long") && said.contains(&name), "{said}");
    assert!(tree(sandbox.home()).is_empty());
}

#[test]
fn folders_are_0700_and_files_0600_whatever_the_umask() {
    let rig = Rig::after("umask 0; mkdir broker", PI);
    let (mut rig, [mut a, _b, mut c]) = pending_on(rig);
    c.leave();
    a.send("c", "m").queued();
    let (mut o, epoch) = owner(&rig, "");
    (0..2).for_each(|revision| drop(result(&mut o, commit(&epoch, revision, json!(1)))));
    let all_private = |rig: &Rig| {
        for path in tree(&rig.sandbox.dir()).into_iter().chain([rig.sandbox.dir()]) {
            let wanted = if path.is_dir() { 0o700 } else { 0o600 };
            assert_eq!(fs::metadata(&path).unwrap().mode() & 0o7777, wanted, "{path:?}");
        }
    };
    all_private(&rig);
    rig.stop(Signal::TERM);
    all_private(&rig);
}

#[test]
fn another_users_folder_is_not_used() {
    let sandbox = Sandbox::new();
    if !geteuid().is_root() {
        return eprintln!("skipped: only root can give a folder away");
    }
    fs::create_dir(sandbox.dir()).unwrap();
    chown(sandbox.dir(), Some(NOBODY), None).unwrap();
    assert!(refusal(&mut sandbox.unwedge(&["broker"])).contains("another user"));
    assert!(tree(&sandbox.dir()).is_empty());
}

#[test]
fn another_user_is_turned_away_though_the_modes_let_it_connect() {
    let sandbox = Sandbox::new();
    if !geteuid().is_root() {
        return eprintln!("skipped: only root can run a broker as another user");
    }
    // A copy, since that user may not be able to reach the build folder.
    let program = sandbox.home().join("unwedge");
    assert!(
        sandbox.command("cp").arg(crate::common::UNWEDGE).arg(&program).status().unwrap().success()
    );
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    chown(sandbox.home(), Some(NOBODY), None).unwrap();
    let mut command = sandbox.command(program.to_str().unwrap());
    let _broker = sandbox.broker_from(command.arg("broker").uid(NOBODY).gid(NOBODY));
    let mut root = Client::connect(&sandbox.socket());
    // The broker may have closed it already.
    let _ = root.write(&crate::client::framed(r#"{"type":"health","requestId":"h"}"#));
    check!(root.closed(), []);
    eventually("it is logged", || sandbox.log().contains("another user (uid 0)").then_some(()));
}

#[test]
fn ids_and_names_never_choose_a_path() {
    let rig = Rig::with(PI);
    let absolute = format!("{}/escaped", rig.sandbox.home().display());
    for text in ["..", "../../escaped", &absolute, "a/b\0c", ".tmp"] {
        let namespace = "a/../../../escaped";
        let extensions = json!([{"namespace": namespace, "ownerEligible": true}]);
        let mut odd =
            rig.join_with(text, json!({"scopeId": text, "session": {"extensions": extensions}}));
        let mut frame = commit(&odd.take(&["extension_owner"])["ownerEpoch"], 0, json!(1));
        frame["namespace"] = namespace.into();
        check!(result(&mut odd, frame), {"committed": true});
        let mut a = rig.scoped("a", text);
        odd.ask("a", text).delivered();
        odd.leave();
        a.send(text, text).queued();
        let _b = rig.join("b");
        rig.join("a").ask("b", text).delivered();
    }
    let files: Vec<_> =
        tree(rig.sandbox.home()).into_iter().filter(|path| path.is_file()).collect();
    let count = |folder| files.iter().filter(|it| it.parent() == Some(&rig.path(folder))).count();
    assert_eq!(["mail", "extension-state", "pending-asks"].map(count), [5, 5, 10]);
    // The rest are the broker's own, and the test's copy of its stderr.
    let rest = files.iter().filter(|it| it.file_stem().is_none_or(|stem| stem != "broker"));
    assert_eq!(rest.count(), 20, "{files:#?}");
}

#[test]
fn a_broker_that_nobody_comes_to_exits() {
    let sandbox = Sandbox::new();
    let start = Instant::now();
    let mut command = sandbox.unwedge(&["broker", "--exit-when-idle", "300ms"]);
    assert!(Process::spawn(command.stderr(Stdio::null())).finish().success());
    assert!(start.elapsed() >= Duration::from_millis(300) && !sandbox.socket().exists());
}

#[test]
fn a_silent_session_keeps_the_broker_from_its_idle_exit() {
    let (mut rig, [mut a]) = sessions_on(Rig::with(&["--exit-when-idle", "2s"]));
    // Each takes a second.
    (0..3).for_each(|_| drop(rig.connect().closed()));
    a.quiet();
    a.vanish();
    assert!(rig.broker.finish().success());
}

#[tokio::test]
async fn a_client_learns_why_its_broker_failed_although_the_log_was_rotated() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("broker.log"), "unwedge: an earlier failure\n").unwrap();
    let script = r#"cd "$UNWEDGE_DIR"; mv broker.log broker.log.1; echo "unwedge: no room" >&2"#;

    let builder = Session::builder(Place::in_folder(&folder)).broker_command("sh", ["-c", script]);
    let error = builder.connect().await.unwrap_err().to_string();
    assert!(error.starts_with("cannot start a broker: no room"), "{error}");
}
