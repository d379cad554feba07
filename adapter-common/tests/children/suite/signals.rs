//! Hosts that block or ignore signals, or that have a limit on the size of files.

use super::*;

#[test]
#[cfg(target_os = "linux")]
fn the_child_has_no_signal_blocked_or_ignored() {
    if let Some(host) = support::host(module_path!(), "the_child_has_no_signal_blocked_or_ignored") {
        let deaf = "use POSIX; sigprocmask SIG_BLOCK, POSIX::SigSet->new(SIGTERM, SIGUSR1);
            $SIG{$_} = 'IGNORE' for qw(INT HUP RTMAX); exec @ARGV";
        return support::assert_passes(&mut support::wrapped(&["perl", "-e", deaf], &host));
    }
    let args = ["-E", "^Sig(Blk|Ign)", "/proc/self/status"];
    let (named, mut own) = (|| Command::new("grep").args(args), std::process::Command::new("grep"));
    own.args(args);
    let given = named().stdin_from(std::process::Stdio::null());
    for command in [named(), own.into(), given, named().detached(Detached::Kill)] {
        let masks = run(command).stdout().text();
        let masks = masks.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap());
        // glibc keeps signals 32 and 33 for itself.
        assert_eq!(Vec::from_iter(masks.map(|mask| mask & !(3 << 31))), [0, 0]);
    }
}

#[test]
fn a_signal_that_the_host_blocks_or_ignores_ends_the_child() {
    use rustix::process::Signal;

    if let Some(host) = support::host(module_path!(), "a_signal_that_the_host_blocks_or_ignores_ends_the_child") {
        let deaf = "use POSIX; sigprocmask SIG_BLOCK, POSIX::SigSet->new(SIGUSR1); $SIG{HUP} = 'IGNORE'; exec @ARGV";
        return support::assert_passes(&mut support::wrapped(&["perl", "-e", deaf], &host));
    }
    for (name, signal) in [("USR1", Signal::USR1), ("HUP", Signal::HUP)] {
        let report = run(Command::new("perl").args(["-e", "kill shift, $$; sleep 5", name]));
        assert_eq!(report.signal(), Some(signal.as_raw()));
    }
}

#[test]
fn a_spill_past_the_limit_on_files_is_cut_and_the_host_lives() {
    let name = "a_spill_past_the_limit_on_files_is_cut_and_the_host_lives";
    if let Some(host) = support::host(module_path!(), name) {
        let limited = ["bash", "-c", r#"ulimit -f 4; exec "$0" "$@""#];
        return support::assert_passes(&mut support::wrapped(&limited, &host));
    }
    let site = Site::new();
    let report = run(site.shell("seq 99999").spill(site.path("log")));
    let spill = report.spill().unwrap();
    assert!(report.success() && report.stdout().text().ends_with("\n99999\n"));
    assert_eq!((spill.is_truncated(), spill.written()), (true, 4096));
    assert!(spill.error().unwrap().contains("too large"), "{spill:?}");
}
