//! Starting a child, and why it may not start.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use super::*;

/// Has a child write the file: while we held it open, another test's fork could keep it busy.
fn script(site: &Site, name: &str, text: &str, mode: u32) {
    assert!(run(site.shell(&format!("cat >{name}")).stdin(text)).success());
    fs::set_permissions(site.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_command_of_the_callers_own_keeps_its_settings_and_is_bounded() {
    let (site, mut own) = (Site::new(), std::process::Command::new("bash"));
    own.arg0("sandbox").args(["-c", "echo $0 $MINE; sleep 60 & wait"]).env("MINE", "kept");
    own.current_dir(site.path("")).process_group(0).stdout(std::process::Stdio::null());
    check(&run(Command::from(own).timeout(TIMEOUT)), Outcome::TimedOut, "sandbox kept\n");
    site.assert_empty();
}

#[test]
fn a_program_is_found_as_the_child_would_find_it() {
    let site = Site::new();
    fs::create_dir_all(site.path("folders/tool")).unwrap();
    fs::create_dir(site.path("plain")).unwrap();
    script(&site, "plain/tool", "", 0o644);
    script(&site, "tool", "#!/bin/sh\necho found", 0o755);
    let here = |program| Command::new(program).current_dir(site.path(""));
    check(&run(here("./tool")), Outcome::Exited, "found\n");
    check(&run(here("tool").env("PATH", "folders:plain:")), Outcome::Exited, "found\n");
    check(&run(Command::shell("echo $0")), Outcome::Exited, "bash\n");
}

#[test]
fn each_failure_to_start_names_its_own_cause() {
    let site = Site::new();
    script(&site, "plain", "#!/bin/sh\n", 0o644);
    script(&site, "windows", "#!/bin/sh\r\n", 0o755);
    let here = |program| Command::new(program).current_dir(site.path(""));
    let cases = [
        (here("no-such-program"), r#"cannot run "no-such-program": program not found"#),
        (here("./missing"), r#"cannot run "./missing": program not found"#),
        (here("./my tool"), r#"cannot run "./my tool": program not found"#),
        (here("ls /tmp"), r#"cannot run "ls /tmp": program not found; give its arguments apart, or run a script with bash -c"#),
        (here(""), r#"cannot run "": program not found"#),
        (here("./plain"), r#"cannot execute "./plain": Permission denied"#),
        (here("plain").env("PATH", "."), r#"cannot execute "plain": Permission denied"#),
        (here("./windows"), "its interpreter is missing"),
        (here("/"), "it is a directory"),
        (here("true").current_dir(site.path("nowhere")), "working directory: No such file"),
        (here("true").current_dir(site.path("plain")), "working directory: Not a directory"),
        (here("echo").arg("a\0b"), "nul byte"),
        (here("echo").env("A", "a\0b"), "nul byte"),
    ];
    for (command, expected) in cases {
        let message = block_on(command.run()).unwrap_err().to_string();
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}

#[test]
fn a_script_is_code_whatever_it_begins_with() {
    for script in ["--version", "-x", "+e", "-"] {
        let report = run(Command::shell(format!("{script} 2>&-; echo $? $0 $1")).args(["name", "-a"]));
        check(&report, Outcome::Exited, "127 name -a\n");
    }
}
