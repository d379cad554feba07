//! The life of mail: between the disk and its reader.
//!
//! Every plain message is mail, and is saved before it is accepted. Mail ends in one of two ways: it
//! is discarded, or it is lost and its sender is told.

use unwedge_core::MAX_ATTEMPTS;

use super::attempts::Attempts;
use super::context::Context;
use super::history::{Fingerprint, Hold};
use super::key::Key;
use super::losses::Losses;
use super::mail::{self, Offer, StoredMail};
use super::mailboxes::{Mail, Mailboxes};
use crate::frame::{Accepted, Checked, Delivery, Loss, Malformed};
use crate::limits::{self, is_expired};
use crate::prelude::*;
use crate::session::Connected;
use crate::store::{self, Done, Job, JobId, JobResult, RecordError, SET_ASIDE_FOLDER};

/// Whether a connected session can be given a message now.
pub(super) enum Room {
    Now,
    /// Look again once this job is done.
    After(JobId),
    None,
}

/// How much mail to put in a reader's way.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    /// Only a little ahead of it, since the rest is as well off on the disk.
    Ahead,
    /// All that fits, as a new message waits behind it.
    AllThatFits,
}

/// The one read of mail that is under way, which bounds the memory that reading takes.
#[derive(Clone, Debug)]
struct Reading {
    job: JobId,
    owner: SessionId,
    numbers: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Mailer {
    boxes: Mailboxes,
    attempts: Attempts,
    losses: Losses,
    /// The latest job that saves mail, while it runs.
    last_save: Option<JobId>,
    /// The number of the mail that each job sets aside.
    setting_aside: BTreeMap<JobId, u64>,
    reading: Option<Reading>,
    /// The sessions whose next mail is to be read, in turn.
    readers: VecDeque<SessionId>,
    stopped: bool,
}

/// Taking mail in.
impl Mailer {
    pub(super) fn new(now_ms: u64) -> Self {
        Self { boxes: Mailboxes::new(now_ms), ..Self::default() }
    }

    pub(super) fn boxes(&self) -> &Mailboxes {
        &self.boxes
    }

    /// For `status`.
    pub(super) fn counters(&self) -> [(&'static str, usize); 3] {
        let (all, lost) = (self.boxes.total(), self.losses.count());
        [("queued_mail", all.count), ("unsaved_messages", all.unsaved), ("messages_lost", lost)]
    }

    /// Whether a session has room for an ask behind its mail.
    pub(super) fn room_in_inbox(&mut self, cx: &mut Context, to: Connected) -> Room {
        if self.boxes.has_waiting(to.id) {
            self.offer_mail(cx, to, Pace::AllThatFits);
        }
        match (cx.conns.has_room_in_inbox(to.conn), self.boxes.has_waiting(to.id)) {
            (true, false) => Room::Now,
            (true, true) => self.reading_for(to.id).map_or(Room::None, Room::After),
            (false, _) => Room::None,
        }
    }

    /// The job to wait for before taking more mail, if too much is on its way to the disk.
    pub(super) fn backpressure(&self) -> Option<JobId> {
        self.last_save.filter(|_| self.boxes.total().unsaved_bytes >= limits::UNSAVED)
    }

    /// Begins to save new mail under the next number. [`Self::accept`] or [`Self::refuse`] follows.
    pub(super) fn queue(
        &mut self,
        cx: &mut Context,
        key: Key,
        owner: SessionId,
        body: StoredMail,
    ) -> Checked<JobId> {
        self.boxes.check_room(owner, cx.reachable(owner), body.size())?;
        let number = self.boxes.next_number();
        let (name, contents) = (mail::file_name(number), store::write(&body));
        self.boxes.insert(number, Mail::new(key, owner, body));
        Ok(*self.last_save.insert(cx.disk.start(Job::SaveMail { name, contents })))
    }

    /// Sends mail that has been saved on its way.
    pub(super) fn accept(&mut self, cx: &mut Context, number: u64) {
        let Some(owner) = self.boxes.get(number).map(|mail| mail.owner) else { return };
        self.boxes.set_saved(number);
        self.boxes.put_in_line(number);
        self.collect(cx, owner, Vec::new());
        self.boxes.cache(number, None);
    }

    /// Drops mail that was never accepted. If only its last sync failed, it has a file.
    pub(super) fn refuse(&mut self, cx: &mut Context, number: u64) {
        if self.remove(cx, number).is_some() {
            delete_file(cx, number);
        }
    }

    /// Takes back mail that an earlier broker stored, from `key`'s session for `owner`.
    pub(super) fn restore(
        &mut self,
        cx: &mut Context,
        number: u64,
        [sender, owner]: [SessionId; 2],
        body: StoredMail,
    ) -> Result<(), Malformed> {
        let message = body.message()?;
        let (key, content) =
            (Key::new(sender, &message.id), Fingerprint::of(&body.to.id, &message));
        // A resend, whose file the last broker had no time to delete.
        if let Some(Ok(_)) = cx.history.replay(cx.now.instant, &key, content) {
            cx.disk.start(Job::Remove { path: mail::path(number) });
            return Ok(());
        }
        let verdict = Ok(Accepted { delivery: Delivery::Queued, timing: body.timing() });
        let sent = content.sent(verdict, Some(owner), Some(Hold::Mail(number)));
        cx.history.record(cx.now.instant, &key, sent);
        let one_shot = body.to.one_shot;
        self.boxes.insert(number, Mail::new(key, owner, body));
        self.boxes.set_saved(number);
        self.boxes.put_in_line(number);
        self.boxes.cache(number, None);
        if one_shot {
            self.lose(cx, number, Loss::NoMailbox);
        }
        Ok(())
    }

    /// Takes back the counts of attempts, after the mail.
    pub(super) fn restore_attempts(
        &mut self,
        cx: &mut Context,
        contents: &[u8],
    ) -> Result<(), RecordError> {
        self.attempts.restore(cx.disk, contents, |number| self.boxes.get(number).is_some())
    }
}

/// Passing it on.
impl Mailer {
    /// Moves the mail of a session that has come, gone, changed its name or got mail, and that of its
    /// namesakes, `former` ones included: from the absent to their successors, and on to its readers.
    pub(super) fn collect(&mut self, cx: &mut Context, session: SessionId, former: Vec<SessionId>) {
        let roster = cx.roster;
        let owners = former.into_iter().chain(roster.namesakes(session)).chain([session]);
        let with_mail = owners.filter(|&id| self.boxes.has_waiting(id));
        let absent = with_mail.filter(|&id| roster.connected(id).is_none());
        let moves = Vec::from_iter(absent.filter_map(|id| Some((id, roster.successor(id)?))));
        for &(owner, to) in &moves {
            // Otherwise a session that restarts would get what it had sent to its former self.
            let foreign = self.boxes.waiting(owner).filter(|(_, mail)| !mail.is_from(to));
            for (number, key) in Vec::from_iter(foreign.map(|(it, mail)| (it, mail.key.clone()))) {
                cx.history.redirect(&key, to.id);
                self.boxes.transfer(number, to.id);
            }
        }
        // Only now, so that mail from several boxes arrives in the order of its sending.
        moves.into_iter().map(|(_, to)| to.id).chain([session]).for_each(|id| self.flush(cx, id));
    }

    /// Deletes what a stock client has been written, and offers any client more.
    pub(super) fn handle_written(&mut self, cx: &mut Context, owner: SessionId) {
        if let Some(to) = cx.roster.connected(owner).filter(|to| !to.who.is_ours()) {
            let written = self.boxes.written(owner, cx.conns.written(to.conn));
            written.into_iter().for_each(|number| self.discard(cx, number));
        }
        self.flush(cx, owner);
    }

    /// Offers a connected session more of its mail.
    pub(super) fn flush(&mut self, cx: &mut Context, owner: SessionId) {
        if let Some(to) = cx.roster.connected(owner) {
            self.offer_mail(cx, to, Pace::Ahead);
        }
    }

    fn offer_mail(&mut self, cx: &mut Context, to: Connected, pace: Pace) {
        while !self.stopped && cx.conns.has_room_in_inbox(to.conn) {
            let Some((number, mail)) = self.boxes.waiting(to.id).next() else { return };
            let (attempts, now_ms) = (self.attempts.get(number), cx.now.unix_ms);
            match &mail.body {
                _ if is_expired(now_ms, mail.queued_at) => self.lose(cx, number, Loss::Expired),
                None if pace == Pace::Ahead && cx.conns.unwritten(to.conn) >= limits::MAIL_READ => {
                    return;
                }
                None => return self.read_for(cx, to.id),
                Some(_) if attempts >= MAX_ATTEMPTS => self.set_aside(cx, number),
                Some(body) => match body.message().ok().filter(|it| *it.id == *mail.key.id) {
                    None => self.lose(cx, number, Loss::Unreadable),
                    Some(message) => {
                        let offer = Offer { number, attempts, now_ms, dialect: to.who.dialect };
                        cx.deliver(&mail.key, to, &body.frame(&message, offer));
                        // That may have been the frame for which its reader was dropped.
                        if !cx.conns.is_writable(to.conn) {
                            return;
                        }
                        let end = cx.conns.written(to.conn) + cx.conns.unwritten(to.conn) as u64;
                        self.boxes.offer(number, end);
                    }
                },
            }
        }
    }

    /// Notes that a session has handled a message.
    pub(super) fn acknowledge(&mut self, cx: &mut Context, by: SessionId, number: u64) {
        if self.is_owner(by, number) {
            self.discard(cx, number);
        }
    }

    /// Notes how often a session's user has begun to handle a message.
    pub(super) fn count_attempts(
        &mut self,
        cx: &mut Context,
        by: SessionId,
        number: u64,
        count: u32,
    ) {
        if self.is_owner(by, number) {
            self.attempts.set(cx.disk, number, count.min(MAX_ATTEMPTS));
        }
    }

    /// Sets aside a message that a session has given up on.
    pub(super) fn reject(&mut self, cx: &mut Context, by: SessionId, number: u64) {
        if self.is_owner(by, number) {
            self.attempts.set(cx.disk, number, MAX_ATTEMPTS);
            self.boxes.put_in_line(number);
            self.flush(cx, by);
        }
    }

    fn is_owner(&self, session: SessionId, number: u64) -> bool {
        self.boxes.is_accepted(number)
            && self.boxes.get(number).is_some_and(|it| it.owner == session)
    }

    /// Notes that a session's connection has ended or been replaced. What it has not confirmed waits
    /// again.
    pub(super) fn disconnect(&mut self, cx: &mut Context, session: SessionId) {
        let numbers = self.boxes.accepted(session);
        let one_shot = cx.roster.identity(session).is_some_and(|who| who.one_shot);
        for &number in &numbers {
            self.boxes.put_in_line(number);
            if one_shot {
                self.lose(cx, number, Loss::NoMailbox);
            }
        }
        self.attempts.save(cx.disk, numbers.into_iter());
    }

    /// Saves the counts of attempts, and offers no more.
    pub(super) fn stop(&mut self, cx: &mut Context) {
        self.stopped = true;
        for owner in Vec::from_iter(self.boxes.owners()) {
            // A stock client's mail is deleted if the last write takes it.
            if cx.roster.connected(owner).is_some_and(|it| it.who.is_ours()) {
                self.disconnect(cx, owner);
            }
        }
    }
}

/// The disk.
impl Mailer {
    /// The job after which a session that waits for its mail to be read may have it.
    pub(super) fn reading_for(&self, owner: SessionId) -> Option<JobId> {
        let reading = self.reading.as_ref()?;
        (reading.owner == owner || self.readers.contains(&owner)).then_some(reading.job)
    }

    /// Takes the result of any job, and returns what is left of it for others.
    pub(super) fn handle_done(
        &mut self,
        cx: &mut Context,
        job: JobId,
        result: JobResult,
    ) -> JobResult {
        if let Some(reading) = self.reading.take_if(|reading| reading.job == job) {
            self.was_read(cx, reading, result);
            return Ok(Done::Nothing);
        }
        self.last_save.take_if(|last| *last == job);
        if let Some(number) = self.setting_aside.remove(&job).filter(|_| result.is_ok()) {
            cx.disk.start(Job::Remove { path: mail::path(number) });
        }
        result
    }

    fn read_for(&mut self, cx: &mut Context, owner: SessionId) {
        if self.reading_for(owner).is_none() {
            self.readers.push_back(owner);
            self.read_next(cx);
        }
    }

    fn read_next(&mut self, cx: &mut Context) {
        while self.reading.is_none()
            && let Some(owner) = self.readers.pop_front()
        {
            let mut bytes = 0;
            let on_disk = self.boxes.waiting(owner).filter(|(_, mail)| mail.body.is_none());
            let numbers = Vec::from_iter(on_disk.map_while(|(number, mail)| {
                bytes += mail.size();
                (bytes - mail.size() < limits::MAIL_READ).then_some(number)
            }));
            if !numbers.is_empty() {
                let names = numbers.iter().map(|&number| mail::file_name(number)).collect();
                let job = cx.disk.start(Job::LoadMail(names));
                self.reading = Some(Reading { job, owner, numbers });
            }
        }
    }

    fn was_read(
        &mut self,
        cx: &mut Context,
        Reading { owner, numbers, .. }: Reading,
        result: JobResult,
    ) {
        let mut files =
            if let Ok(Done::Mail(files)) = result { files } else { Vec::new() }.into_iter();
        for &number in &numbers {
            match files.next().and_then(|file| StoredMail::read(&file.ok()?).ok()) {
                Some(body) => self.boxes.cache(number, Some(body)),
                None => self.lose(cx, number, Loss::Unreadable),
            }
        }
        // The others have their turn first.
        self.read_next(cx);
        self.flush(cx, owner);
        numbers.into_iter().for_each(|number| self.boxes.cache(number, None));
    }
}

/// Its end.
impl Mailer {
    /// Deletes mail that has arrived, or that its sender has taken back.
    pub(super) fn discard(&mut self, cx: &mut Context, number: u64) {
        if let Some(mail) = self.remove(cx, number) {
            cx.history.finish(cx.now.instant, &mail.key);
            delete_file(cx, number);
        }
    }

    /// Gives up on mail that has grown too old.
    pub(super) fn sweep(&mut self, cx: &mut Context) {
        let now_ms = cx.now.unix_ms;
        self.lose_waiting(cx, Loss::Expired, |_, mail| is_expired(now_ms, mail.queued_at));
    }

    /// Gives up on waiting mail whose file has been deleted.
    pub(super) fn check_files(&mut self, cx: &mut Context, is_missing: impl Fn(&str) -> bool) {
        self.lose_waiting(cx, Loss::Unreadable, |number, _| is_missing(&mail::file_name(number)));
    }

    fn lose_waiting(&mut self, cx: &mut Context, loss: Loss, picks: impl Fn(u64, &Mail) -> bool) {
        let waiting = self.boxes.owners().flat_map(|owner| self.boxes.waiting(owner));
        let picked = waiting.filter(|&(number, mail)| picks(number, mail));
        for number in Vec::from_iter(picked.map(|(number, _)| number)) {
            self.lose(cx, number, loss);
        }
    }

    /// Tells a sender of mail that was lost, and returns a line for the log.
    pub(super) fn report_loss(&mut self, cx: &mut Context) -> Option<String> {
        self.losses.report_next(cx)
    }

    fn set_aside(&mut self, cx: &mut Context, number: u64) {
        if let Some(body) = self.boxes.get(number).and_then(|mail| mail.body.as_ref()) {
            let path = format!("{SET_ASIDE_FOLDER}/{}", mail::file_name(number));
            let job = cx.disk.start(Job::Save(Vec::from([(path, store::write(body))])));
            self.setting_aside.insert(job, number);
        }
        self.lose(cx, number, Loss::SetAside);
    }

    fn lose(&mut self, cx: &mut Context, number: u64, loss: Loss) {
        let Some(mail) = self.remove(cx, number) else { return };
        cx.history.forget(&mail.key);
        // The next broker may be able to read an unreadable one, and one that is set aside goes once its copy is saved.
        if !matches!(loss, Loss::Unreadable | Loss::SetAside) {
            delete_file(cx, number);
        }
        self.losses.add(cx, mail, loss);
    }

    fn remove(&mut self, cx: &mut Context, number: u64) -> Option<Mail> {
        self.attempts.set(cx.disk, number, 0);
        self.boxes.remove(number)
    }
}

fn delete_file(cx: &mut Context, number: u64) {
    cx.disk.start(Job::Remove { path: mail::path(number) });
}
