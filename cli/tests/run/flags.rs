//! Flags, variables and the child's environment.

use super::*;

fn child_env(command: &mut Command) -> Vec<String> {
    let listed = finish(command).stdout;
    let ours =
        |line: &&str| ["PATH=", "HOME=", "UNWEDGE_MARKS="].iter().any(|it| line.starts_with(it));
    listed.lines().filter(|line| !ours(line)).map(str::to_owned).collect()
}

#[test]
fn a_bad_flag_is_125_and_shows_a_good_value() {
    let site = Site::new();
    let cases = [
        ("--timeout soon", "1.5s"),
        ("--timeout 0", "1.5s"),
        ("--timeout -1", "negative"),
        ("--grace 1,5", "1.5s"),
        ("--max-output lots", "64k"),
        ("--keep middle", "tail"),
        ("--background maybe", "keep"),
        ("--detached maybe", "kill"),
        ("--max-memory 0", "512MiB"),
        ("--env =x", "RUST_LOG=debug"),
    ];
    for (flag, hint) in cases {
        let ran = finish(&mut site.run(&format!("{flag} -- touch started")));
        let name = flag.split(' ').next().unwrap();
        assert!(
            ran.code == 125 && ran.stderr.contains(name) && ran.stderr.contains(hint),
            "{ran:?}"
        );
    }
    for words in ["", "--", "--no-such-flag -- touch started"] {
        assert_eq!(finish(&mut site.run(words)).code, 125, "{words:?}");
    }
    assert!(!site.path("started").exists());
}

#[test]
fn words_after_the_program_are_its_own() {
    let ran =
        finish(&mut Site::new().run("--timeout 1 --timeout 1m echo --json --dir x -- --help"));
    assert_eq!(ran, Ran::new(0, "--json --dir x -- --help\n", ""));
}

#[test]
fn a_flag_beats_the_first_variable_which_beats_the_second() {
    let site = Site::new();
    let kept = |flags: &str, first: &str| {
        let mut command = site.run(&format!("--keep head {flags} -- echo 123456"));
        command
            .env("UNWEDGE_MAX_OUTPUT", first)
            .env("PHANTOM_DYNAMIC_HANDLER_MAX_OUTPUT_BYTES", "3");
        let ran = finish(&mut command);
        (ran.stdout.lines().next().unwrap().len(), ran.stderr.matches("UNWEDGE_MAX_OUTPUT").count())
    };
    assert_eq!(
        [kept("--max-output 1", "2"), kept("", "2"), kept("", "")],
        [(1, 0), (2, 0), (3, 0)]
    );
    assert_eq!(kept("", "junk"), (3, 1), "a bad variable is ignored with one warning");

    let ran = finish(site.run("-- sleep 60").env("PHANTOM_DYNAMIC_HANDLER_TIMEOUT_MS", "100"));
    assert!(ran.code == 124 && ran.stderr.starts_with("unwedge: timed out after 100ms"), "{ran:?}");
}

#[test]
fn no_timeout_beats_the_variable() {
    let mut command = Site::new().run("--timeout none --cwd / -- sleep 0.2");
    assert_eq!(
        finish(command.current_dir("/").env("UNWEDGE_RUN_TIMEOUT", "1ms")),
        Ran::new(0, "", "")
    );
}

#[test]
fn the_child_gets_only_what_was_asked_for() {
    let site = Site::new();
    let with = |flags| child_env(site.run(flags).args(["--", "env"]).env("KEY", "secret"));
    assert_eq!(with(""), [""; 0]);
    assert_eq!(with("--env KEY --env A=b=c --env B= --env UNSET"), ["A=b=c", "B=", "KEY=secret"]);
    assert_eq!(with("--inherit-env"), ["KEY=secret"]);
    assert!(with("--non-interactive --env PAGER=less").contains(&"PAGER=less".into()));
    assert!(with("--non-interactive").contains(&"PAGER=cat".into()));
}

#[test]
fn a_chosen_broker_scope_and_parent_pass_on_under_our_names() {
    let site = Site::new();
    let mut command = site.run("--dir broker --cwd / -- env");
    command.env("PI_INTERCOM_SCOPE_ID", "team").env("PI_INTERCOM_SESSION_ID", "boss");
    let dir = format!("UNWEDGE_DIR={}", site.path("broker").display());
    assert_eq!(child_env(&mut command), [&dir, "UNWEDGE_SCOPE=team", "UNWEDGE_SESSION=boss"]);

    let mut command = site.run("--dir broker --inherit-env -- env");
    assert_eq!(child_env(command.env("UNWEDGE_SOCKET", site.path("other"))), [dir]);

    let mut command = site.run("--scope= --inherit-env -- env");
    command.env("UNWEDGE_SCOPE", "team").env("PI_INTERCOM_SCOPE_ID", "team");
    assert_eq!(child_env(&mut command), [""; 0], "no scope was chosen, so none is inherited");
}

#[test]
fn help_has_examples() {
    let ran = finish(&mut Site::new().run("--help"));
    assert!(ran.code == 0 && ran.stdout.contains("Examples:\n  unwedge run "), "{ran:?}");
}
