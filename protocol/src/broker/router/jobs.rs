//! Has a connection wait for a disk job, and goes on with it afterwards.
//!
//! While a connection waits for a job, its later frames wait too, and other connections go on. That
//! keeps each sender's messages in order without a queue for each pair of sessions. If the job
//! saves mail, further mail from the connection goes on meanwhile, so that it shares the sync.

use alloc::string::String;

use super::Router;
use super::pending_jobs::Continuation;
use crate::ConnId;
use crate::broker::connections::Pause;
use crate::broker::context::context;
use crate::broker::messages::SavingMail;
use crate::store::{JobId, JobOutput, JobResult};

impl Router {
    /// Finishes a request, and sends its `answer` if it has one.
    ///
    /// `last_job` is the last disk job from before the request. If the request has started any job
    /// since, the connection first waits for the latest. For example, an asker gets its delivery
    /// status only once its pending-ask file is written. Jobs keep their order only within one
    /// `JobQueue`, so an earlier job in another queue may still be running.
    pub(super) fn answer_after_jobs(
        &mut self,
        conn: ConnId,
        last_job: JobId,
        answer: Option<String>,
    ) {
        // The request's events can start jobs too.
        self.pass_on_events();

        let latest_job = self.disk.latest();
        if latest_job != last_job {
            self.wait_for_job(conn, latest_job, Continuation::Answer(answer));
        } else if let Some(answer) = answer {
            self.conns.send(conn, &answer);
        }
    }

    /// Pauses a connection until `job` is done. The `continuation` runs before any that the
    /// connection has queued already, which are those of its later mail.
    pub(super) fn wait_for_job(&mut self, conn: ConnId, job: JobId, continuation: Continuation) {
        self.pending_jobs.push_front(conn, job, continuation);
        self.conns.pause(conn, Pause::Frames);
    }

    /// Goes on with the connections that have waited for `job`.
    pub(super) fn resume_connections(&mut self, job: JobId, result: &JobResult) {
        for conn in self.pending_jobs.set_result(job, result) {
            while let Some((continuation, result)) = self.pending_jobs.pop_finished(conn) {
                self.run_continuation(conn, continuation, result);
            }
            if !self.pending_jobs.has_any(conn) {
                self.conns.resume(conn);
            }
            self.conns.attend(conn);
        }
    }

    fn run_continuation(&mut self, conn: ConnId, continuation: Continuation, result: JobResult) {
        match continuation {
            Continuation::Answer(answer) => {
                // The answer stands even if the job has failed, since such a job only brings a file
                // up to date with what has happened already. It is sent now, unless events that are
                // still queued start yet another job.
                self.answer_after_jobs(conn, self.disk.latest(), answer);
            }
            Continuation::UseResolvedFolder(mut registration) => {
                // If the folder cannot be resolved, the path that the client gave stands.
                if let Ok(JobOutput::Folder(real_path)) = result {
                    registration.identity.folder = real_path;
                }
                self.check_id_holder(conn, registration);
            }
            Continuation::UseProbe { registration, probed } => {
                self.finish_probe(conn, registration, probed, &result);
            }
            Continuation::AwaitFirstMail(session) => self.await_first_mail(conn, session),
            Continuation::AcceptMail(mail) => self.accept_mail(conn, *mail, result),
            Continuation::FinishCommit(commit) => self.bus.finish_commit(conn, &commit, &result),
        }
    }

    /// Accepts or refuses mail whose save has ended, and answers its sender.
    fn accept_mail(&mut self, conn: ConnId, mail: SavingMail, result: JobResult) {
        let last_job = self.disk.latest();
        let receiver = mail.receiver;
        let status = self.messages.handle_saved(context!(self), &mut self.mailer, mail, result);
        self.answer_after_jobs(conn, last_job, status);
        // A one-shot client that left during the save was remembered only for this mail.
        self.forget_if_one_shot(receiver);
    }
}
