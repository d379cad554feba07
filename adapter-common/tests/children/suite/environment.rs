//! The child's variables, and the non-interactive preset.

use super::*;

fn variables(command: Command) -> Vec<String> {
    let listed = run(command).stdout().text();
    listed.lines().filter(|line| !line.starts_with("UNWEDGE_MARKS=")).map(str::to_owned).collect()
}

#[test]
fn the_environment_is_an_allowlist() {
    if let Some(host) = support::host(module_path!(), "the_environment_is_an_allowlist") {
        let vars =
            [("API_KEY", "secret"), ("HOME", "/h"), ("LANG", "C"), ("PATH", "/bin:/usr/bin")];
        return support::assert_passes(support::with_no_other_variables(&host).envs(vars));
    }
    let env = || Command::new("env");
    assert_eq!(variables(env()), ["HOME=/h", "LANG=C", "PATH=/bin:/usr/bin"]);
    let chosen = env().pass_env("API_KEY").pass_env("UNSET").env("LANG", "x").env_remove("HOME");
    assert!(!format!("{chosen:?}").contains("secret"));
    assert_eq!(variables(chosen), ["API_KEY=secret", "LANG=x", "PATH=/bin:/usr/bin"]);
    assert!(variables(env().inherit_env()).contains(&"API_KEY=secret".into()));
    assert_eq!(variables(std::process::Command::new("env").into()), variables(env()));
}

#[test]
fn the_locale_time_zone_user_and_temporary_folder_pass_on() {
    let name = "the_locale_time_zone_user_and_temporary_folder_pass_on";
    if let Some(host) = support::host(module_path!(), name) {
        let mut host = support::with_no_other_variables(&host);
        let locale = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };
        host.envs([("LC_ALL", locale), ("TZ", "XYZ-3"), ("USER", "ann"), ("LOGNAME", "ann")]);
        return support::assert_passes(host.envs([("TMPDIR", "/var/tmp"), ("LC_TOKEN", "secret")]));
    }
    let script = "echo $(printf é | wc -m); date +%Z; echo $USER $LOGNAME $TMPDIR $LC_TOKEN";
    check(&run(Command::shell(script)), Outcome::Exited, "1\nXYZ\nann ann /var/tmp\n");
}

#[test]
fn the_caller_beats_the_preset_in_any_order() {
    let command = || Command::shell("echo $PAGER ${NO_COLOR-none}");
    let before = command().env("PAGER", "mine").env_remove("NO_COLOR").non_interactive();
    let after = command().non_interactive().env("PAGER", "mine").env_remove("NO_COLOR");
    for command in [before, after] {
        check(&run(command), Outcome::Exited, "mine none\n");
    }
}

#[test]
fn settings_apply_and_later_calls_override_them() {
    let settings = Settings::from_vars([
        ("PHANTOM_DYNAMIC_HANDLER_TIMEOUT_MS", "9000"),
        ("UNWEDGE_MAX_OUTPUT", "2"),
        ("PI_INTERCOM_SCOPE_ID", "team"),
    ]);
    let command = || Command::shell("printf $UNWEDGE_SCOPE").settings(&settings);
    assert_eq!(command().get_timeout(), Duration::from_secs(9));
    assert_eq!(run(command()).stdout().text(), "t\n[truncated: 2 of 4 bytes omitted]\nm");
    check(&run(command().max_output(4)), Outcome::Exited, "team");
}

#[test]
fn the_preset_turns_off_pagers_editors_colour_and_prompts() {
    let command = Command::shell("echo $PAGER $EDITOR $NO_COLOR $GIT_TERMINAL_PROMPT");
    check(&run(command.non_interactive()), Outcome::Exited, "cat false 1 0\n");
}

#[test]
fn an_exact_environment_has_nothing_added() {
    let mut own = std::process::Command::new("/usr/bin/env");
    own.env_clear().env("A", "1");
    assert_eq!(variables(Command::from(own).exact_env()), ["A=1"]);
    check(&run(Command::new("env").exact_env().envs([("B", "2")])), Outcome::Exited, "B=2\n");
}

#[test]
fn the_preset_keeps_python_from_buffering() {
    let command = Command::new("python3").args(["-c", "import time; print(1); time.sleep(60)"]);
    let report = block_on(async { when_ready(command.non_interactive()).await.cancel().await });
    assert!(report.outcome() == Outcome::Cancelled && report.stdout().text().starts_with('1'));
}

#[test]
fn the_preset_beats_the_editors_pagers_and_prompts_that_git_is_configured_with() {
    let site = Site::new();
    let script = "set -e; git init -q; git config user.name a; git config user.email a@example.com
        for key in sequence.editor core.editor core.pager core.askPass; do
            git config $key 'touch started; false'
        done
        for name in a b; do touch $name; git add $name; git commit -qm $name; done
        git rebase -qi HEAD~; git commit -q --amend; git -p log >/dev/null
        ! echo url=https://example.com | git credential fill";
    let report = run(site.shell(script).env("HOME", site.path("")).non_interactive());
    assert!(report.success() && !site.path("started").exists(), "{report:?}");
    assert!(!report.stderr().text().contains("touch"), "{report:?}");
}

#[test]
fn git_runs_the_callers_editor_under_the_preset() {
    let site = Site::new();
    let script = "set -e; git init -q; git config user.name a; git config user.email a@example.com
        git commit -q --allow-empty -m old; git commit -q --amend --allow-empty; git rebase -qi --root";
    let command = site.shell(script).env("HOME", site.path("")).env("EDITOR", "echo >>edited").non_interactive();
    assert!(run(command).success());
    let edited = std::fs::read_to_string(site.path("edited")).unwrap();
    assert!(edited.contains("COMMIT_EDITMSG") && edited.contains("git-rebase-todo"), "{edited}");
}

#[test]
fn the_preset_passes_on_ci_and_disarms_what_is_inherited() {
    if let Some(mut host) = support::host(module_path!(), "the_preset_passes_on_ci_and_disarms_what_is_inherited") {
        host.envs([("FOO_EDITOR", "vim"), ("FOO_PAGER", "less"), ("CREDITOR", "bank"), ("GPG_TTY", "/dev/pts/1")]);
        support::assert_passes(host.env("SUDO_ASKPASS", "ask").env("CI", "true"));
        return support::assert_passes(host.env_remove("CI"));
    }
    let ci = std::env::var("CI").unwrap_or("-".into());
    let script = "echo ${CI--} ${FOO_EDITOR--} ${FOO_PAGER--} ${GPG_TTY--} ${SUDO_ASKPASS--}";
    let command = || Command::shell(script).non_interactive();
    check(&run(command()), Outcome::Exited, &format!("{ci} - - - -\n"));
    check(&run(command().inherit_env()), Outcome::Exited, &format!("{ci} false cat - -\n"));
    check(&run(Command::shell("echo $CREDITOR").non_interactive().inherit_env()), Outcome::Exited, "bank\n");
}

#[test]
fn withholding_the_marks_does_not_set_them() {
    check(&run(Command::new("env").exact_env().env_remove("UNWEDGE_MARKS")), Outcome::Exited, "");
}
