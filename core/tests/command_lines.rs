//! What a report shows of a command line.

mod seeded;

use proptest::collection::vec;
use proptest::prelude::*;
use unwedge_core::run::internal::show_command;

/// Arguments are separated by `|`.
fn shown(line: &str) -> String {
    show_command(&Vec::from_iter(line.split('|').map(String::from)))
}

#[test]
fn harmless_commands_show_as_they_are() {
    for command in [
        "sleep 301",
        "/bin/sleep 86400.5",
        "cargo test",
        "cargo build --release -j 4",
        "npm run dev",
        "tail -5",
        "tail -f /dev/null",
        "bash job.sh",
        "python3 ./build",
        "python3.11 -m pytest tests/test_run.py -x",
        "node /app/node_modules/.bin/vite.js --no-open",
        "git log -- Cargo.toml",
    ] {
        assert_eq!(shown(&command.replace(' ', "|")), command);
    }
}

#[test]
fn whatever_could_be_a_secret_is_left_out() {
    for (line, expected) in [
        (
            "prog|-H|Authorization: Bearer a|--password=b|https://u:c@host",
            "prog -H … --password=… …",
        ),
        ("mysql|-uroot|-pabc|shop", "mysql …"),
        ("sshpass|-p|test|ssh|host", "sshpass -p …"),
        ("prog|--token|123|--verbose", "prog --token … --verbose"),
        ("prog|--api-key|-x", "prog --api-key …"),
        ("prog|--unlock|4711", "prog --unlock …"),
        ("prog|--db.password|123", "prog …"),
        ("htpasswd|-b|/etc/users|ann|4821", "htpasswd -b …"),
        ("curl|/hooks/qzkvmwpxrtnbda42", "curl …"),
        ("prog|482913", "prog …"),
        ("prog|swordfish", "prog …"),
        ("tool|login|ann|test", "tool …"),
        ("env|KEY=abc|make", "env … make"),
        ("bash|-c|curl -u ann:secret host", "bash -c …"),
        ("aws|/kX9aB3/wJalrXUtnFEMI", "aws …"),
        ("curl|/hooks/T0001/deadbeef01", "curl …"),
        ("python3|/tmp/.tmpAbC1x/job.py", "python3 …/job.py"),
        ("prog|--ghp_16C7e42F292c6912", "prog …"),
        // A title is one argument, with padding after it.
        ("npm exec tool --key=abc|||", "npm exec … --key=… …"),
        ("postgres://u:pw@host/db", "…"),
    ] {
        assert_eq!(shown(line), expected, "{line}");
    }
}

proptest! {
    #![proptest_config(seeded::seeded(5_000))]

    #[test]
    fn a_generated_secret_never_shows(
        secret in "[0-9a-f]{3}[0-9][a-f][0-9a-f]{7,40}|[A-Za-z0-9]{4}[a-z][A-Z][A-Za-z0-9_-]{6,40}",
        lead in "|-|--|-p|--flag=|/|./|/api/|KEY=|https://u:|Bearer ",
        end in "|/|@host|.json|/x.txt",
        before in vec("test|-v|--flag|--token|./file|7", 0..3),
    ) {
        let line = ["prog".into(), before.join("|"), format!("{lead}{secret}{end}")].join("|");
        prop_assert!(!shown(&line).contains(&secret[..8]), "{}", shown(&line));
    }

    #[test]
    fn any_arguments_give_a_bounded_line(arguments in vec(".{0,300}|-.{0,3}", 0..9)) {
        prop_assert!(show_command(&arguments).chars().count() <= 201);
    }
}
