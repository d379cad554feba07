//! The diagnosis in `unwedge run`, and `unwedge why`.

use super::*;

fn why(site: &Site, args: &[&str]) -> Ran {
    finish(site.command(env!("CARGO_BIN_EXE_unwedge")).arg("why").args(args))
}

#[test]
fn a_timeout_and_why_both_name_the_holder_of_a_lock() {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: only Linux tells what a sleeping process waits for");
    }
    let site = Site::new();
    let mut holder = site.command("flock");
    let mut holder = holder
        .args(["db", "sh", "-c", "echo held; exec cat"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    first_line(&mut holder);
    let wait = format!(
        "waiting for a lock on {}, held by {} (flock",
        site.path("db").display(),
        holder.id()
    );

    let ran = finish(&mut site.bash("--timeout 1", "exec flock db true"));
    assert!(ran.stderr.starts_with("unwedge: timed out after 1s, silent for 1"), "{ran:?}");
    assert!(ran.stderr.contains(&format!("s; flock … was {wait}")), "{ran:?}");
    assert!(ran.stderr.contains("(cat), which was waiting for input on stdin"), "{ran:?}");

    let mut waiter = site.command("flock").args(["db", "true"]).spawn().unwrap();
    let pid = waiter.id().to_string();
    eventually("it waits", || {
        why(&site, &[&pid]).stdout.starts_with(&format!("flock … is {wait}"))
    });
    let object = why(&site, &["--json", &pid]).json();
    let process = &object["processes"][0];
    assert_eq!((&process["pid"], &process["command"]), (&waiter.id().into(), &"flock …".into()));
    assert_eq!(
        (&process["waiting_for"]["kind"], &object["deadlock"]),
        (&"lock".into(), &false.into())
    );
    assert!(process["waiting_for"]["detail"].as_str().unwrap().starts_with(&wait));

    // Neither has been disturbed.
    drop(holder.stdin.take());
    assert!(holder.wait().unwrap().success() && waiter.wait().unwrap().success());
}

#[test]
fn why_tells_of_a_process_that_works_and_of_one_that_is_stopped() {
    let site = Site::new();
    for (script, kind) in [("while :; do :; done", "cpu"), ("kill -STOP $$", "stopped")] {
        let process = common::Process::spawn(site.command("bash").args(["-c", script]));
        eventually(&format!("its kind is {kind}"), || {
            let object = why(&site, &["--json", &process.id().to_string()]).json();
            object["processes"][0]["waiting_for"]["kind"] == kind
        });
    }
}

#[test]
fn why_refuses_a_pid_that_names_no_process() {
    let site = Site::new();
    for pid in ["0", "2147483647", "4294967295"] {
        let message = format!("unwedge: no live process has the pid {pid}\n");
        assert_eq!(why(&site, &[pid]), Ran::new(1, "", &message));
    }
    assert_eq!(why(&site, &["cargo"]).code, 2);
}
