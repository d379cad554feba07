//! The persistent shell.

use std::fs;

use super::unwedge::Shell;
use super::*;

fn shell_in(site: &Site) -> Shell {
    let folder = site.path("");
    Shell::with(move |command| command.current_dir(&folder).env("TMPDIR", "first").timeout(AGES))
}

/// Runs a script that must succeed in silence on stderr, and returns its stdout.
#[track_caller]
fn ok(shell: &Shell, script: &str) -> String {
    let report = run(shell.command(script));
    assert!(report.success() && report.stderr().total() == 0, "{report:?}");
    assert_eq!(report.shell_was_updated(), Some(true));
    report.stdout().text()
}

#[test]
fn each_kind_of_state_lasts() {
    let site = Site::new();
    let shell = shell_in(&site);
    let changes = r#"mkdir -p "it's here/"$'a\nb'; pushd "it's here" >/dev/null; cd $'a\nb'
        plain=$'one\ndeclare -x two="$(touch pwned)"\377'; export exported=2 TMPDIR=second; export -n PATH
        list=(a 'b c'); declare -i number=6; readonly fixed=7; unset HOME
        shopt -s extglob nullglob; umask 027; alias ll='echo long'; IFS=:"#;
    ok(&shell, changes);
    ok(&shell, "pick() { case $1 in @(a|b)) ll;; esac; }; export -f pick");
    ok(&shell, "shopt -u extglob");

    let cases = [
        (r#"echo "${PWD##*/} ${OLDPWD##*/}""#, "a\nb it's here\n"),
        (r#"printf %q "$plain""#, r#"$'one\ndeclare -x two="$(touch pwned)"\377'"#),
        ("/usr/bin/env | /usr/bin/grep -E '^(plain|exported|PATH|HOME|TMPDIR)=' | sort", "TMPDIR=second\nexported=2\n"),
        (r#"number+=1; echo "${list[*]} $number""#, "a:b c 7\n"),
        ("(fixed=8) 2>/dev/null || echo $fixed ${HOME-unset} ${two-unset}", "7 unset unset\n"),
        ("ll; bash -O extglob -c 'pick b'", "long\nlong\n"),
        ("umask; echo none*; shopt -q extglob || echo off", "0027\n\noff\n"),
        ("popd >/dev/null; ls", "it's here\n"),
    ];
    for (script, printed) in cases {
        assert_eq!(ok(&shell, script), printed, "{script}");
    }
    if !support::has_old_bash() {
        ok(&shell, "declare -A map=([k]=v) empty");
        assert_eq!(ok(&shell, "empty[x]=1; echo ${map[k]} ${!empty[@]}"), "v x\n");
    }
    ok(&shell, "unset -f pick; unalias ll; unset exported");
    assert_eq!(ok(&shell, "type pick ll 2>/dev/null; echo ${exported-gone}"), "gone\n");
}

#[test]
fn no_timeout_leaves_it_unusable() {
    let site = Site::new();
    let shell = shell_in(&site);
    ok(&shell, "mkdir sub; cd sub; kept=1; greet() { echo hello; }");
    let stuck = [
        "sleep 60",
        "while :; do :; done",
        "while :; do sleep 1; done",
        "sleep 60 | cat",
        "trap '' TERM INT; sleep 60",
        "x=$(sleep 60)",
        "sleep 60 & wait",
        "cd -; mkfifo pipe; read < pipe",
        "f() { local PATH=/nowhere IFS=x; kill -STOP $$; }; f",
        "exec sleep 60",
        "yes",
    ];
    for script in stuck {
        let command = shell.command(format!("cd /; kept=2; {script}"));
        let report = run(command.timeout(Duration::from_millis(150)).grace(Duration::from_millis(50)));
        assert_eq!((report.outcome(), report.shell_was_updated()), (Outcome::TimedOut, Some(false)));
        assert!(report.to_string().ends_with("the shell is as it was before the command"), "{report}");
        assert_eq!(ok(&shell, "echo ${PWD##*/} $kept $(greet)"), "sub 1 hello\n", "{script}");
    }
}

#[test]
fn each_way_of_ending_has_its_own_code() {
    let site = Site::new();
    let shell = shell_in(&site);
    let syntax_error = run(Command::shell("eval 'if then'")).code().unwrap();
    assert!(syntax_error == 2 || support::has_old_bash());
    let cases = [
        ("last=false; false", 1, "false"),
        ("last=exit; exit 3", 3, "exit"),
        ("set -eu; last=errexit; false; last=no", 1, "errexit"),
        ("false; last=after_errexit; echo $unset", 0, "after_errexit"),
        ("trap 'exit 4' EXIT; last=trap", 4, "trap"),
        ("last=syntax\nif then", syntax_error, "syntax"),
        ("set -C; exec >/dev/null 2>&1; last=closed", 0, "closed"),
        ("a-b() { :; }; set -o posix; last=posix", 0, "posix"),
        ("getopts a o -a; a-b; [[ ! -o posix ]] && shopt -q expand_aliases && last=plain", 0, "plain"),
        ("getopts b o -b; last=$o", 0, "b"),
        ("IFS=0; last=zero; true", 0, "zero"),
        ("readonly IFS; last=fixed", 0, "fixed"),
        ("PATH=; cd() { :; }; printf() { :; }; declare() { :; }; last=shadowed", 0, "shadowed"),
        ("last=still", 0, "still"),
    ];
    for (script, code, last) in cases {
        let report = run(shell.command(script));
        assert_eq!(report.code(), Some(code), "{script}: {report:?}");
        assert_eq!(report.shell_was_updated(), Some(true), "{script}");
        assert_eq!(ok(&shell, "echo $last"), format!("{last}\n"), "{script}");
    }
}

#[test]
fn a_command_whose_changes_cannot_all_be_saved_changes_nothing_and_says_so() {
    let shell = Shell::new();
    ok(&shell, "cd /usr; last=first");
    for ending in ["die() { local last=local; exit 5; }; die", "exec false", "trap : EXIT; exit 5"] {
        let report = run(shell.command(format!("cd /; last=second; {ending}")));
        assert_eq!(report.shell_was_updated(), Some(false), "{ending}");
        assert!(report.to_string().ends_with("the shell is as it was before the command"), "{report}");
        assert_eq!(ok(&shell, "echo $PWD $last"), "/usr first\n", "{ending}");
    }
}

#[test]
fn a_command_sees_nothing_of_the_machinery() {
    let shell = Shell::new();
    let report = run(shell.command("echo $# $0\nno-such-program"));
    assert_eq!(report.stdout().text(), "0 bash\n");
    let line = if support::has_old_bash() { 1 } else { 2 };
    assert_eq!(report.stderr().text(), format!("bash: line {line}: no-such-program: command not found\n"));
    assert_eq!(run(shell.command("set -x; : one")).stderr().text(), "++ : one\n");
    assert_eq!(run(shell.command("cat; echo $1").arg("two").stdin("one ")).stdout().text(), "one two\n");
    assert_eq!(ok(&shell, &format!("echo $(wc -c <<< {})", "x".repeat(300_000))), "300001\n");

    let error = block_on(shell.command("echo \0").run()).unwrap_err();
    assert!(error.to_string().contains("NUL"), "{error}");
}

#[test]
fn what_is_set_for_one_command_wins_and_does_not_last() {
    let site = Site::new();
    let shell = shell_in(&site);
    ok(&shell, "cd /usr; export mode=shell");
    let once = shell.command("echo $PWD $mode $extra").current_dir("/").env("mode", "once").env("extra", "1");
    check(&run(once.non_interactive()), Outcome::Exited, "/ once 1\n");
    assert_eq!(ok(&shell, "echo $PWD $mode $extra $PAGER"), "/usr shell\n");

    // Also if the shell had started with the same.
    ok(&shell, "TMPDIR=second");
    let as_at_first = shell.command("[ $PWD != /usr ] && echo $TMPDIR").current_dir(site.path("")).env("TMPDIR", "first");
    check(&run(as_at_first), Outcome::Exited, "first\n");

    let capped = run(shell.command("seq 1000").max_output(8));
    assert!(capped.stdout().is_truncated() && ok(&shell, "seq 1000").lines().count() == 1000);
}

#[test]
fn a_command_is_not_run_in_another_folder_when_its_own_is_gone() {
    let site = Site::new();
    let shell = shell_in(&site);
    ok(&shell, "touch precious; mkdir build; cd build");
    fs::remove_dir(site.path("build")).unwrap();

    let report = run(shell.command("rm -f *"));
    assert!(report.code() == Some(1) && report.stderr().text().contains("/build is gone"), "{report:?}");
    assert_eq!(ok(&shell, "ls"), "precious\n");
}

#[test]
fn commands_that_run_at_once_keep_each_others_changes() {
    let site = Site::new();
    let shell = shell_in(&site);
    block_on(async {
        let slow = when_ready(shell.command("echo ready; read; slow=1").open_stdin()).await;
        shell.command("cd /usr; quick=2").run().await.unwrap();
        slow.write("\n").unwrap();
        slow.wait().await;
    });
    assert_eq!(ok(&shell, "echo $PWD $slow $quick"), "/usr 1 2\n");
}

#[test]
fn jobs_outlast_later_timeouts_and_end_with_the_shell() {
    let job = "(trap 'touch terminated; exit' TERM; touch up; while :; do echo on; sleep 0.05; done) &
        until [ -e up ]; do :; done; setsid sleep 60 &";
    for is_closed in [true, false] {
        let site = Site::new();
        let shell = shell_in(&site);
        let report = run(shell.command(job).linger(Duration::ZERO));
        assert!(report.success() && report.kept().len() >= 2, "{report:?}");

        let report = run(shell.command("sleep 60").timeout(Duration::from_millis(100)));
        assert!(report.outcome() == Outcome::TimedOut && site.processes().len() >= 2);
        if is_closed {
            block_on(shell.close());
            assert!(site.path("terminated").exists());
            site.assert_empty();
        } else {
            drop(shell);
            eventually("the jobs end", || site.processes().is_empty());
        }
    }
}

#[test]
fn the_job_of_a_command_that_outlives_its_shell_ends_at_once() {
    let site = Site::new();
    let command = shell_in(&site).command("sleep 60 &").linger(Duration::ZERO);
    assert_eq!(run(command).kept().len(), 1);
    eventually("the job ends", || site.processes().is_empty());
}

#[test]
fn jobs_end_with_the_host_which_leaves_no_file() {
    if let Some(mut host) = support::host(module_path!(), "jobs_end_with_the_host_which_leaves_no_file") {
        let site = Site::new();
        fs::create_dir(site.path("tmp")).unwrap();
        let output = host.current_dir(site.path("")).env("TMPDIR", site.path("tmp")).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("kept 1"), "{output:?}");
        assert_eq!(output.status.code(), None, "{output:?}");
        eventually("the job ends", || site.processes().is_empty());
        eventually("the files are gone", || fs::read_dir(site.path("tmp")).unwrap().count() == 0);
        return;
    }
    let shell = Shell::new();
    let report = run(shell.command("secret=1; sleep 60 &").linger(Duration::ZERO));
    println!("kept {}", report.kept().len());
    // The host dies during a command, whose folder holds the secret.
    run(shell.command(r#"grep -rq secret=.1 "$TMPDIR" && kill -KILL $PPID; sleep 60"#));
    unreachable!("the command has killed this process");
}
