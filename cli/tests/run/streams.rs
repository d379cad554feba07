//! The command's own stdin, stdout and stderr.

use rustix::process::{Pid, Signal, kill_process};

use super::*;

#[test]
fn a_cut_is_marked_in_place_on_both_streams() {
    let site = Site::new();
    let cases = [
        ("ends", "1\n2\n[truncated: 284 of 292 bytes omitted]\n100\n"),
        ("head", "1\n2\n3\n4\n[truncated: 284 of 292 bytes omitted]\n"),
        ("tail", "[truncated: 284 of 292 bytes omitted]\n\n99\n100\n"),
    ];
    for (keep, cut) in cases {
        let flags = format!("--max-output 8 --keep {keep}");
        assert_eq!(finish(&mut site.bash(&flags, "seq 100; seq 100 >&2")), Ran::new(0, cut, cut));
    }
}

#[test]
fn output_under_the_cap_arrives_byte_for_byte() {
    let ran = Site::new().around(
        r#"head -c 1048576 /dev/urandom >data; "$0" run -- cat data | (sleep .2; cmp - data)"#,
    );
    assert_eq!(ran, Ran::new(0, "", ""));
}

#[test]
fn merging_keeps_the_order_and_a_short_spill_is_reported() {
    let site = Site::new();
    let ran =
        finish(&mut site.bash("--merge --spill log --spill-limit 4", "echo a; echo b >&2; echo c"));
    let remark = "unwedge: \"log\" holds only the first 4 bytes: it reached --spill-limit\n";
    assert_eq!(ran, Ran::new(0, "a\nb\nc\n", remark));
    assert_eq!(std::fs::read_to_string(site.path("log")).unwrap(), "a\nb\n");
}

#[test]
fn stdin_is_empty_unless_it_is_named() {
    let ran = Site::new().around(
        r#"echo unread | "$0" run -- cat
           echo piped | "$0" run --stdin - -- cat
           echo file >file; "$0" run --stdin file -- cat
           mkfifo fifo; (sleep .1; echo fifo >fifo) & "$0" run --stdin fifo -- cat
           "$0" run --stdin fifo --timeout 100ms -- cat"#,
    );
    assert_eq!((ran.code, &*ran.stdout), (124, "piped\nfile\nfifo\n"));
    assert!(ran.stderr.starts_with("unwedge: timed out after 100ms; "), "{ran:?}");
}

#[test]
fn a_stalled_reader_does_not_delay_the_timeout_or_a_signal() {
    let site = Site::new();
    let script = "trap 'touch stopped; exit' TERM; seq 999999; sleep 60 & wait";
    let mut child = site.bash("--timeout 1s", script).spawn().unwrap();
    site.wait_for("stopped");
    assert_eq!(child.try_wait().unwrap(), None, "it still has output to deliver");
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(143));
}

#[test]
fn a_closed_pipe_stops_the_child_quietly() {
    let site = Site::new();
    let mut child = site.run("-- yes").spawn().unwrap();
    assert_eq!(first_line(&mut child), "y\n");
    child.stdout = None;
    assert_eq!(Ran::of(child), Ran::new(141, "", ""));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_our_failure() {
    let ran = Site::new().around(r#""$0" run -- echo hi >/dev/full"#);
    assert!(ran.code == 125 && ran.stderr.contains("cannot write to stdout"), "{ran:?}");
}

#[test]
fn a_terminal_and_clean_text() {
    let site = Site::new();
    let script = r"cat; [ -t 0 ] && printf '\033[31mFAIL\033[0m\n' >&2; printf '\r%d%%' {1..100}";
    let text = "FAIL\n100%\n[overwritten: 110 bytes omitted]\n";
    assert_eq!(finish(&mut site.bash("--pty --clean", script)), Ran::new(0, text, ""));
    let stdout = finish(&mut site.bash("--pty --clean --json", script)).json()["stdout"].take();
    assert_eq!(stdout, serde_json::json!({"text": text, "bytes": 407, "truncated": false}));
    let ran = site.around(r#"echo piped | "$0" run --pty --stdin - -- cat"#);
    assert_eq!(ran, Ran::new(0, "piped\r\n", ""));
}

#[test]
fn clean_text_shows_separators_and_tells_of_overwritten_text_on_each_stream() {
    let script = r"printf 'a\0b\nid,amount\r3,750\r'; printf '12\03734\nx\by' >&2";
    let stdout = "a␀b\n3,750ount\n[overwritten: 5 bytes omitted]\n";
    let stderr = "12␟34\ny\n[overwritten: 1 bytes omitted]\n";
    assert_eq!(finish(&mut Site::new().bash("--clean", script)), Ran::new(0, stdout, stderr));
}

#[test]
fn clean_lines_are_printed_as_they_come() {
    let site = Site::new();
    let script = "echo first; until [ -e go ]; do sleep 0.01; done; seq 999";
    let mut child = site.bash("--clean --max-output 16", script).spawn().unwrap();
    assert_eq!(first_line(&mut child), "first\n");
    std::fs::write(site.path("go"), "").unwrap();
    assert_eq!(Ran::of(child).stdout, "1\n[truncated: 3878 of 3894 bytes omitted]\n998\n999\n");
}
