//! Mail for sessions that have left. It is on disk before it is `queued`, and until it has arrived.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::asks::Answer;
use super::disk::After;
use super::dispatch::Caller;
use super::failure::{Delivery, Failure, verdict_frame};
use super::history::{Fingerprint, Hold, Key};
use super::mailbox::Mail;
use super::records::{self, Letter, RecordError};
use super::send::{Outgoing, check_size, message_frame};
use super::{Job, Router};
use crate::SessionId;
use crate::wire::{Json, Object, WireMessage};

/// Mail that is on its way to the disk.
#[derive(Clone, Debug)]
pub(super) struct Posting {
    by: Caller,
    to: SessionId,
    mail: Mail,
    answers: Option<Answer>,
}

impl Router {
    /// Takes back the mail in the file `name` of the mail folder.
    pub fn restore_mail(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        let (number, letter) = records::read_mail(name, contents)?;
        let message = WireMessage::parse(Object::parse(&letter.message)?)?;
        let [to, sender] = [&letter.to, &letter.sender].map(|who| {
            let member = self.enrol(who, letter.queued_ms);
            self.roster.recall(member, who, letter.queued_ms);
            member
        });
        let key = Key { member: sender, id: message.id.as_ref().into() };
        let fingerprint = Fingerprint::of(&letter.to.id, &message);
        if letter.sender.one_shot && sender != to && self.is_forgettable(sender) {
            self.forget(sender);
        }
        self.post.next_number = self.post.next_number.max(number + 1);
        match self.history.replay(self.now.instant, &key, fingerprint) {
            // A resend, whose file the last broker had no time to delete.
            Some(Ok(_)) => _ = self.start_job(Job::Remove { path: records::mail_path(number) }),
            _ => self.file_mail(to, Mail { number, key, fingerprint, letter }),
        }
        Ok(())
    }

    pub(super) fn queue_mail(
        &mut self,
        outgoing: &Outgoing<'_>,
        to: SessionId,
    ) -> Result<(), Failure> {
        let Outgoing { by, key, message, fingerprint, answers, .. } = outgoing;
        let letter = Letter {
            to: self.roster[to].identity().clone(),
            sender: self.roster[by.member].identity().clone(),
            from: self.roster.profile(by.member).into(),
            message: message.object.raw().into(),
            late: outgoing.is_late(),
            queued_ms: self.now.unix_ms,
        };
        let mail = Mail {
            number: self.post.next_number,
            key: key.clone(),
            fingerprint: *fingerprint,
            letter,
        };
        check_size(mail.frame(message, self.now.unix_ms, true).len())?;
        self.post.check_room(to, mail.letter.size())?;
        self.post.reserve(to, &mail);
        self.post.next_number += 1;
        let job = Job::Save(Vec::from([(records::mail_path(mail.number), mail.letter.record())]));
        self.wait_for_job(
            by.conn,
            job,
            After::Posted(Box::new(Posting { by: *by, to, mail, answers: answers.clone() })),
        );
        Ok(())
    }

    pub(super) fn posted(
        &mut self,
        Posting { by, to, mail, answers }: Posting,
        saved: Result<(), String>,
    ) {
        self.jobs.begin_step();
        self.post.unreserve(to, &mail);
        let id = mail.key.id.clone();
        // A connection that replaced the sender's may have used the id meanwhile.
        let verdict =
            match (saved, self.history.replay(self.now.instant, &mail.key, mail.fingerprint)) {
                (Ok(()), None) => {
                    if let Some(answer) = answers {
                        self.accept_reply(by.member, &answer);
                    }
                    self.file_mail(to, mail);
                    self.forward_mail(Vec::from([to]));
                    self.move_mail(to);
                    Ok(Delivery::Queued)
                }
                (Ok(()), Some(earlier)) => {
                    self.start_job(Job::Remove { path: records::mail_path(mail.number) });
                    earlier
                }
                (Err(error), _) => {
                    // If only the last sync failed, the next broker would deliver what was refused.
                    self.start_job(Job::Remove { path: records::mail_path(mail.number) });
                    let reason = format!("The broker cannot store mail on its disk: {error}");
                    Err(Failure::MailboxFull(reason))
                }
            };
        self.say_after_jobs(by.conn, verdict_frame(&id, &verdict));
    }

    fn file_mail(&mut self, to: SessionId, mail: Mail) {
        let hold = Some(Hold::Mail(mail.number));
        self.history.record(
            self.now.instant,
            &mail.key,
            mail.fingerprint,
            Ok(Delivery::Queued),
            Some(to),
            hold,
        );
        self.post.put(to, mail);
    }

    /// Gives a session that has come, or changed its name, all the mail that is now its own.
    pub(super) fn collect_mail(&mut self, member: SessionId) {
        self.forward_mail(self.roster.namesakes(member).collect());
        self.move_mail(member);
    }

    /// Passes the mail of those `owners` who are absent to their heirs.
    pub(super) fn forward_mail(&mut self, mut owners: Vec<SessionId>) {
        owners.retain(|&owner| self.post.has_waiting(owner) && self.roster.stay(owner).is_none());
        let heirs: Vec<_> =
            owners.into_iter().filter_map(|owner| Some((owner, self.heir(owner)?))).collect();
        for &(owner, heir) in &heirs {
            let who = self.roster[heir].identity();
            // Otherwise a session that restarts would get what it had sent to its former self.
            let foreign = |mail: &&Mail| {
                mail.letter.sender.id != who.id && !mail.letter.sender.is_namesake(who)
            };
            for number in
                self.post.waiting(owner).filter(foreign).map(|mail| mail.number).collect::<Vec<_>>()
            {
                let Some(mail) = self.post.take(owner, number) else { continue };
                self.history.redirect(&mail.key, heir);
                self.post.put(heir, mail);
            }
        }
        // Only now, so that mail from several boxes arrives in the order of its sending.
        heirs.into_iter().for_each(|(_, heir)| self.move_mail(heir));
    }

    /// Offers a connected session as much mail as it has room for, and deletes what a stock client
    /// has been written.
    pub(super) fn move_mail(&mut self, owner: SessionId) {
        let Some(conn) = self.roster.stay(owner).map(|stay| stay.conn) else { return };
        let (ours, (written, _)) =
            (self.roster[owner].identity().unwedge, self.conns.progress(conn));
        if !ours {
            self.post
                .out(owner, written)
                .into_iter()
                .for_each(|number| self.discard_mail(owner, number));
        }
        while !self.is_behind(owner, false) {
            let Some(mail) = self.post.waiting(owner).next() else { return };
            let (number, key) = (mail.number, mail.key.clone());
            let message = Object::parse(&mail.letter.message).and_then(WireMessage::parse);
            let (Ok(message), false) = (message, self.is_past_absence(mail.letter.queued_ms))
            else {
                self.discard_mail(owner, number);
                continue;
            };
            let frame = mail.frame(&message, self.now.unix_ms, ours);
            self.hand_over(&key, owner, &frame);
            let (_, end) = self.conns.progress(conn);
            self.post.offer(owner, number, end);
        }
    }

    pub(super) fn discard_mail(&mut self, owner: SessionId, number: u64) {
        if let Some(mail) = self.post.take(owner, number) {
            self.history.finish(self.now.instant, &mail.key);
            self.start_job(Job::Remove { path: records::mail_path(number) });
        }
    }

    /// Drops what has grown too old. It rides on other work, so that an idle broker never wakes.
    pub(super) fn sweep(&mut self) {
        if self.now.instant < self.post.next_sweep {
            return;
        }
        self.post.next_sweep = self.now.instant + Duration::from_secs(60);
        let old =
            self.post.all_waiting().filter(|(_, mail)| self.is_past_absence(mail.letter.queued_ms));
        for (owner, number) in old.map(|(owner, mail)| (owner, mail.number)).collect::<Vec<_>>() {
            self.discard_mail(owner, number);
        }
        self.forget_the_longest_gone();
        self.history.prune(self.now.instant);
    }
}

impl Mail {
    fn frame(&self, message: &WireMessage<'_>, now_ms: u64, ours: bool) -> String {
        let Letter { from, sender, late, queued_ms, .. } = &self.letter;
        message_frame(from, ours && sender.one_shot)
            .nest("message", |out| message.relay(out, *late, *queued_ms, now_ms))
            .maybe("mailId", ours.then_some(self.number), Json::number)
            .finish()
    }
}
