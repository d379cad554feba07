//! Exit codes and the JSON object.

use super::*;

#[test]
fn the_programs_output_and_code_pass_through_untouched() {
    let ran = finish(&mut Site::new().bash("", "printf out; printf err >&2; exit 3"));
    assert_eq!(ran, Ran::new(3, "out", "err"));
}

#[test]
fn what_the_code_cannot_say_is_said_on_stderr() {
    let site = Site::new();
    let cases = [
        ("", "kill -9 $$", 137, "killed by signal 9"),
        (
            "--timeout 800ms",
            "sleep 60",
            124,
            &format!("timed out after 800ms; it was running sleep 60{SLEEPING}"),
        ),
        (
            "--idle-timeout .8",
            "sleep 60",
            124,
            &format!("timed out after 800ms without output; it was running sleep 60{SLEEPING}"),
        ),
        (
            "--linger 800ms",
            "sleep 60 &",
            0,
            "exited with code 0; ended 1 leftover process; it was running sleep 60",
        ),
        (
            "--max-memory 50MiB",
            "exec tail /dev/zero",
            137,
            "exceeded its memory limit of 50MiB; it was running tail /dev/zero",
        ),
    ];
    for (flags, script, code, remark) in cases {
        let ran = finish(&mut site.bash(flags, &format!("printf part >&2; {script}")));
        assert_eq!(ran, Ran::new(code, "", &format!("part\nunwedge: {remark}\n")));
    }
}

#[test]
fn failures_to_start_have_their_own_codes() {
    let site = Site::new();
    std::fs::write(site.path("plain"), "").unwrap();
    let cases = [
        ("-- no-such-program", 127, "not found"),
        ("-- ./plain", 126, "Permission denied"),
        ("--cwd nowhere -- true", 125, "\"nowhere\" as the working directory"),
        ("--stdin nothing -- true", 125, "--stdin \"nothing\""),
        ("--stdin . -- true", 125, "is a directory"),
        ("--spill nowhere/log -- true", 125, "spill file"),
    ];
    for (words, code, cause) in cases {
        let ran = finish(&mut site.run(words));
        assert!(ran.code == code && ran.stdout.is_empty() && ran.stderr.contains(cause), "{ran:?}");
        let ran = finish(&mut site.run(&format!("--json {words}")));
        assert_eq!((ran.code, &ran.json()["outcome"]), (code, &"spawn_failed".into()));
    }
}

/// Scripts rely on these names and shapes. A line here may gain fields, but not lose or change any.
#[test]
fn the_json_matches_its_golden_file() {
    let site = Site::new();
    let mut runs = [
        site.bash("--json", r"printf 'a\0b\377'; echo err >&2; exit 3"),
        site.bash("--json", "echo part; kill -9 $$"),
        site.bash("--json --timeout 1 --grace 0.1", "trap '' TERM; sleep 60 & wait"),
        site.bash("--json --idle-timeout 1", "printf 'Password: '; exec sleep 60"),
        site.bash("--json", "kill -INT $PPID; while :; do :; done"),
        site.bash("--json --max-memory 50MiB", "exec tail /dev/zero"),
        site.bash("--json --max-output 8 --spill log --spill-limit 100", "seq 100"),
        site.run("--json -- no-such-program"),
    ];
    let children: Vec<_> = runs.iter_mut().map(|run| run.spawn().unwrap()).collect();
    let lines = children.into_iter().map(Ran::of).map(|ran| {
        let mut object = ran.json();
        assert!(object["duration_ms"].is_u64() && ran.stdout.lines().count() == 1);
        assert!(object["silent_ms"].is_u64());
        object["duration_ms"] = 0.into();
        object["silent_ms"] = 0.into();
        for process in object["running"].as_array_mut().unwrap() {
            assert!(process["pid"].is_u64());
            process["pid"] = 0.into();
            // What a process was waiting for depends on the moment.
            for key in ["kind", "detail"] {
                assert!(process["waiting_for"][key].is_string());
                process["waiting_for"][key] = "".into();
            }
        }
        format!("{} {object}\n", ran.code)
    });
    assert_eq!(lines.collect::<String>(), include_str!("golden.txt"));
}

#[test]
fn a_kept_leftover_can_print_after_the_command_has_exited() {
    let site = Site::new();
    let script = "(for i in {1..999}; do [ -e go ] || sleep .02; done; seq 99999 && touch alive) &";
    let ran = finish(&mut site.bash("--background keep --linger 0", script));
    assert_eq!((ran.code, &*ran.stdout), (0, ""));
    std::fs::write(site.path("go"), "").unwrap();
    site.wait_for("alive");
}
