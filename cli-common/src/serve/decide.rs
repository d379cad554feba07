//! What the report of a handler's run means for the message that it has handled. There is no I/O here.

use unwedge_tokio::{Outcome, Report};

use crate::message::Answer;
use crate::report::{CANNOT_EXECUTE, NOT_FOUND, describe_failure};

/// What to do with a plain message whose handler has ended.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// The handler has succeeded. Print its output, and then acknowledge the message.
    Print { output: String },
    /// The handler has exited with an error. It has seen the message all the same, so acknowledge
    /// the message.
    Acknowledge { failure: String },
    /// A limit or a signal has killed the handler. Another attempt would most likely end in the same
    /// way, so make the message a dead letter.
    DeadLetter { failure: String },
    /// A launcher has exited with this `code`, as it could not start the real handler. Stop serving,
    /// since every further message would be used up in the same way.
    StopServing { code: u8, failure: String },
}

/// Decides what each run of one handler means, for the loop in the parent module.
///
/// The handler's command may be a *launcher*, such as `env` or a shell, which exits with 126 or 127
/// when it cannot start the real program. The real program may exit with those codes too. So they
/// count as a launcher's failure only until the handler has been seen to run.
#[derive(Debug, Default)]
pub(super) struct Decider {
    /// Whether any run so far has ended in a way that no launcher's failure explains.
    handler_has_run: bool,
}

impl Decider {
    /// The reply to an ask. Here a launcher's failure does not stop the serving: the asker is told
    /// of it, so nothing is lost unnoticed.
    pub(super) fn answer(&mut self, report: &Report) -> Answer {
        if launcher_failure(report).is_none() {
            self.handler_has_run = true;
        }

        if report.success() { Ok(report.stdout().text()) } else { Err(describe(report)) }
    }

    /// What to do with a plain message, whose handler we have not cancelled.
    pub(super) fn decide(&mut self, report: &Report) -> Decision {
        debug_assert_ne!(report.outcome(), Outcome::Cancelled, "that message must be put back");

        if !self.handler_has_run
            && let Some(code) = launcher_failure(report)
        {
            return Decision::StopServing { code, failure: describe(report) };
        }
        self.handler_has_run = true;

        if report.success() {
            Decision::Print { output: report.stdout().text() }
        } else if report.outcome() == Outcome::Exited {
            Decision::Acknowledge { failure: describe(report) }
        } else {
            Decision::DeadLetter { failure: describe(report) }
        }
    }
}

/// The exit code, if the run looks like that of a launcher which could not start its program. A
/// launcher complains on stderr, so text on stdout shows that the real program has run.
fn launcher_failure(report: &Report) -> Option<u8> {
    let exit_code = report.code()?;
    let code =
        [CANNOT_EXECUTE, NOT_FOUND].into_iter().find(|&code| i32::from(code) == exit_code)?;
    if report.stdout().text().is_empty() { Some(code) } else { None }
}

/// Says how the handler has failed, and which flag has set the limit that it ran into.
fn describe(report: &Report) -> String {
    let streams = [report.stdout().text(), report.stderr().text()];
    let failure = describe_failure("the handler", &format!("{report:#}"), &streams);

    let flag = match report.outcome() {
        Outcome::TimedOut => "--timeout",
        Outcome::IdleTimedOut => "--idle-timeout",
        Outcome::MemoryExceeded => "--max-memory",
        _ => return failure,
    };
    format!("{failure}\nThat limit is `serve {flag}`, not the sender's.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exited(code: i32) -> Report {
        Report::new(Outcome::Exited).with_code(code)
    }

    fn first_decision(report: &Report) -> Decision {
        Decider::default().decide(report)
    }

    #[test]
    fn a_message_is_handled_once_its_handler_exits_with_any_code() {
        let succeeded = exited(0).with_stdout("done");
        assert_eq!(first_decision(&succeeded), Decision::Print { output: "done".into() });
        assert!(matches!(first_decision(&exited(1)), Decision::Acknowledge { .. }));
    }

    #[test]
    fn a_message_whose_handler_is_killed_is_a_dead_letter() {
        for outcome in [Outcome::Signaled, Outcome::TimedOut, Outcome::MemoryExceeded] {
            let killed = Report::new(outcome).with_signal(9);
            assert!(matches!(first_decision(&killed), Decision::DeadLetter { .. }));
        }
    }

    #[test]
    fn a_launchers_failure_stops_the_serving() {
        assert!(matches!(first_decision(&exited(126)), Decision::StopServing { code: 126, .. }));
        assert!(matches!(first_decision(&exited(127)), Decision::StopServing { code: 127, .. }));

        let with_output = exited(127).with_stdout("it has run");
        assert!(matches!(first_decision(&with_output), Decision::Acknowledge { .. }));
    }

    #[test]
    fn a_launchers_code_is_the_handlers_own_once_that_has_run() {
        let mut decider = Decider::default();
        decider.decide(&exited(1));
        assert!(matches!(decider.decide(&exited(127)), Decision::Acknowledge { .. }));

        let mut decider = Decider::default();
        assert!(decider.answer(&exited(127)).is_err());
        assert!(matches!(decider.decide(&exited(127)), Decision::StopServing { .. }));
        assert_eq!(decider.answer(&exited(0).with_stdout("yes")), Ok("yes".into()));
        assert!(matches!(decider.decide(&exited(127)), Decision::Acknowledge { .. }));
    }

    #[test]
    fn a_failed_reply_quotes_the_output_and_names_the_limit() {
        let report = Report::new(Outcome::IdleTimedOut).with_stderr("working\n");
        let failure = Decider::default().answer(&report).unwrap_err();
        let end = "\nstderr:\nworking\nThat limit is `serve --idle-timeout`, not the sender's.";
        assert!(failure.ends_with(end), "{failure}");
    }
}
