//! The three streams, the cap and the spill file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_full_stderr_does_not_block_stdout() {
    let report = run(Site::new().shell("head -c 200000 /dev/zero >&2; echo ok"));
    check(&report, Outcome::Exited, "ok\n");
    assert_eq!((report.success(), report.stderr().bytes()), (true, &[0; 200_000][..]));
}

#[test]
fn stdin_is_empty_by_default() {
    check(&run(Site::new().shell("cat")), Outcome::Exited, "");
}

#[test]
fn a_large_input_need_not_be_read() {
    let (site, input) = (Site::new(), b"0123456789".repeat(1_000_000));
    assert_eq!(run(site.shell("exit 7").stdin(&*input)).code(), Some(7));
    check(&run(site.shell("sleep 60").stdin(&*input).timeout(TIMEOUT)), Outcome::TimedOut, "");

    let report = run(site.shell("cat").stdin(&*input).keep(Keep::Head));
    assert_eq!((report.success(), report.stdout().total()), (true, 10_000_000));
    assert!(report.stdout().head() == &input[..1 << 20]);
}

#[test]
fn a_file_can_be_stdin() {
    let site = Site::new();
    fs::write(site.path("input"), "from a file").unwrap();
    let file = fs::File::open(site.path("input")).unwrap();
    check(&run(site.shell("cat").stdin_from(file)), Outcome::Exited, "from a file");
}

#[test]
fn the_end_of_a_long_output_is_kept_and_the_total_is_exact() {
    let report = run(Site::new().shell("perl -le 'print for 1..9999999'; echo FAILED; exit 1"));
    let (stdout, text) = (report.stdout(), report.stdout().text());
    assert_eq!((report.code(), stdout.total()), (Some(1), 78_888_895));
    assert_eq!((stdout.head().len(), stdout.tail().len()), (1 << 19, 1 << 19));
    assert!(text.starts_with("1\n2\n") && text.ends_with("\n9999999\nFAILED\n"));
    assert!(text.contains("\n[truncated: 77840319 of 78888895 bytes omitted]\n"));
}

#[test]
fn bytes_that_are_discarded_unread_leave_the_ends_exact() {
    let (site, all) = (Site::new(), (0..1_000_000).map(|n| format!("{n}\n")).collect::<String>());
    fs::write(site.path("all"), &all).unwrap();
    for cap in [10, 300_000, 3_000_000] {
        for (keep, head) in [(Keep::Ends, cap / 2), (Keep::Head, cap), (Keep::Tail, 0)] {
            let report = run(site.shell("cat all").max_output(cap).keep(keep));
            let expected = [&all[..head], &all[all.len() - (cap - head)..]].concat();
            let kept = [report.stdout().head(), report.stdout().tail()].concat();
            assert!(kept == expected.as_bytes(), "{keep:?} of {cap}");
            assert_eq!(report.stdout().total(), all.len() as u64);
        }
    }
}

#[test]
fn exactly_the_cap_is_not_cut() {
    let site = Site::new();
    check(&run(site.shell("printf 12345678").max_output(8)), Outcome::Exited, "12345678");
    let cut = "1234\n[truncated: 1 of 9 bytes omitted]\n6789";
    check(&run(site.shell("printf 123456789").max_output(8)), Outcome::Exited, cut);
}

#[test]
fn no_cut_splits_a_character() {
    let report = run(Site::new().shell("printf '€%.0s' {1..9999}").max_output(16));
    check(&report, Outcome::Exited, "€€\n[truncated: 29985 of 29997 bytes omitted]\n€€");
}

#[test]
fn binary_output_is_there_raw_and_as_safe_text() {
    let report = run(Site::new().shell(r"printf 'a\0b\377'"));
    check(&report, Outcome::Exited, "a\u{FFFD}b\u{FFFD}");
    assert_eq!(report.stdout().bytes(), b"a\0b\xFF");
}

#[test]
fn merged_streams_keep_their_true_order() {
    let report = run(Site::new().shell("for i in {1..500}; do echo o; echo e >&2; done").merge());
    check(&report, Outcome::Exited, &"o\ne\n".repeat(500));
    assert_eq!(report.stderr().total(), 0);
}

#[test]
fn the_spill_file_is_private_and_has_everything() {
    let site = Site::new();
    let path = site.path("full.log");
    fs::write(&path, vec![b'x'; 9_000_000]).unwrap();
    let report = run(site.shell("seq 999999; seq 3 >&2").max_output(10).spill(&path));
    let spill = report.spill().unwrap();
    assert_eq!((spill.path(), spill.written(), spill.is_truncated()), (&*path, 6_888_894, false));
    let found = path.metadata().unwrap();
    assert_eq!((found.len(), found.permissions().mode() & 0o777), (6_888_894, 0o600));
}

#[test]
fn the_spill_file_stops_at_its_limit_and_the_run_goes_on() {
    let site = Site::new();
    let report = run(site.shell("seq 999999").spill(site.path("log")).spill_limit(6));
    assert_eq!((report.success(), report.stdout().total()), (true, 6_888_888));
    assert!(report.spill().unwrap().is_truncated());
    assert_eq!(fs::read_to_string(site.path("log")).unwrap(), "1\n2\n3\n");
}

#[test]
fn a_run_that_cannot_start_leaves_an_old_file_as_it_was() {
    let site = Site::new();
    fs::write(site.path("old"), "precious").unwrap();
    std::os::unix::fs::symlink("old", site.path("link")).unwrap();
    let refused = block_on(site.shell("echo hi").spill(site.path("link")).run());
    assert!(matches!(refused, Err(SpawnError::Spill { .. })), "{refused:?}");
    assert!(block_on(Command::new("no-such-program").spill(site.path("old")).run()).is_err());
    assert_eq!(fs::read_to_string(site.path("old")).unwrap(), "precious");
}

#[test]
fn clean_text_has_no_escapes_and_a_progress_bar_pushes_nothing_out() {
    let script = r"printf '\033[31mFAIL\033[0m\n'; printf '\rstep %d of 2000' {1..2000}";
    let site = Site::new();
    let report = run(site.shell(script).clean().max_output(64).keep(Keep::Tail).spill(site.path("log")));
    assert_eq!(report.stdout().bytes(), b"FAIL\nstep 2000 of 2000");
    assert!(report.stdout().text().starts_with("FAIL\nstep 2000 of 2000\n[overwritten: "));
    assert_eq!((report.stdout().total(), report.stdout().is_truncated()), (34_907, false));
    assert_eq!(report.spill().unwrap().written(), 34_907);
}

#[test]
fn clean_text_shows_separators_and_counts_what_was_overwritten() {
    let site = Site::new();
    let separated = run(site.shell(r"printf 'a\0b 12\03734\r\n'").clean());
    check(&separated, Outcome::Exited, "a␀b 12␟34\n");
    let table = run(site.shell(r"printf 'id,amount\r1,500\r2,250\r3,750\r'").clean());
    check(&table, Outcome::Exited, "3,750ount\n[overwritten: 10 bytes omitted]\n");
    assert_eq!(table.stdout().bytes(), b"3,750ount");
}
