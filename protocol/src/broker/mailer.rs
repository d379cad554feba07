//! The life of mail: between memory, the disk and its reader.
//!
//! A plain message for a client that acknowledges is mail from the start, but stays in memory until
//! that client leaves, the broker stops or memory runs short. All other mail is saved before it is
//! accepted. Mail ends in one of two ways: it is discarded, or it is lost and its sender is told.

use unwedge_core::MAX_ATTEMPTS;

use super::attempts::Attempts;
use super::context::Context;
use super::history::{Fingerprint, Hold};
use super::key::Key;
use super::losses::Losses;
use super::mail::{self, Offer, StoredMail};
use super::mailboxes::{File, Mail, Mailboxes};
use crate::frame::{Accepted, Checked, Code, Delivery, Loss, Malformed};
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
    /// The number of the mail that each job saves, and that each sets aside.
    saving: BTreeMap<JobId, u64>,
    setting_aside: BTreeMap<JobId, u64>,
    reading: Option<Reading>,
    /// The sessions whose next mail is to be read, in turn.
    readers: VecDeque<SessionId>,
    /// The last save failed, so none is tried merely to free memory.
    disk_failed: bool,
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
        let unsaved = all.count - all.stored;
        [("queued_mail", all.stored), ("unsaved_messages", unsaved), ("messages_lost", lost)]
    }

    /// Whether a session has room for a message behind its mail.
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

    /// Whether there is memory for one more message that a session has yet to acknowledge.
    pub(super) fn room_to_keep(&mut self, cx: &mut Context, owner: SessionId) -> Room {
        self.free_memory(cx);
        let (all, own) = (self.boxes.total().memory, self.boxes.load(owner).memory);
        match self.saving.last_key_value() {
            _ if all < limits::UNSAVED_TIGHT => Room::Now,
            Some((&job, _)) => Room::After(job),
            None if all < limits::UNSAVED_CEILING && own < limits::TIGHT_BACKLOG => Room::Now,
            None => Room::None,
        }
    }

    /// Keeps a message that is going to its receiver under the next number, until it is acknowledged.
    pub(super) fn keep(&mut self, key: Key, owner: SessionId, body: StoredMail) {
        let number = self.boxes.next_number();
        self.boxes.insert(number, Mail::new(key, owner, body, File::None));
        self.boxes.offer(number, 0);
    }

    /// Begins to save new mail under the next number. [`Self::accept`] or [`Self::refuse`] follows.
    pub(super) fn queue(
        &mut self,
        cx: &mut Context,
        key: Key,
        owner: SessionId,
        body: StoredMail,
    ) -> Checked<JobId> {
        self.boxes.check_room(owner, body.size())?;
        let number = self.boxes.next_number();
        self.boxes.insert(number, Mail::new(key, owner, body, File::None));
        self.save(cx, number).ok_or_else(|| Code::EMailboxFull.because(Loss::NoRoom))
    }

    /// Sends mail that has been saved on its way.
    pub(super) fn accept(&mut self, cx: &mut Context, number: u64) {
        let Some(owner) = self.boxes.get(number).map(|mail| mail.owner) else { return };
        self.boxes.put_in_line(number);
        self.collect(cx, owner, Vec::new());
        self.boxes.cache(number, None);
    }

    /// Drops mail that was never accepted. If only its last sync failed, it has a file.
    pub(super) fn refuse(&mut self, cx: &mut Context, number: u64) {
        self.remove(cx, number).inspect(|mail| delete_file(cx, number, mail));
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
        self.boxes.insert(number, Mail::new(key, owner, body, File::Saved));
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

    /// Offers a connected session more of its mail, and deletes what a stock client has been written.
    pub(super) fn flush(&mut self, cx: &mut Context, owner: SessionId) {
        let Some(to) = cx.roster.connected(owner) else { return };
        if !to.who.is_ours() {
            let written = self.boxes.written(owner, cx.conns.written(to.conn));
            written.into_iter().for_each(|number| self.discard(cx, number));
        }
        self.offer_mail(cx, to, Pace::Ahead);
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
    /// again, on the disk.
    pub(super) fn disconnect(&mut self, cx: &mut Context, session: SessionId) {
        let numbers = self.boxes.accepted(session);
        let one_shot = cx.roster.identity(session).is_some_and(|who| who.one_shot);
        for &number in &numbers {
            self.boxes.put_in_line(number);
            if one_shot {
                self.lose(cx, number, Loss::NoMailbox);
            } else if self.needs_saving(number) && self.save(cx, number).is_none() {
                self.lose(cx, number, Loss::NoRoom);
            }
        }
        self.attempts.save(cx.disk, numbers.into_iter());
    }

    /// Saves all that is unacknowledged, and offers no more.
    pub(super) fn stop(&mut self, cx: &mut Context) {
        self.stopped = true;
        for owner in Vec::from_iter(self.boxes.owners()) {
            // A stock client's mail is deleted if the last write takes it.
            if cx.roster.connected(owner).is_some_and(|it| it.who.is_ours()) {
                self.disconnect(cx, owner);
            } else {
                self.save_all(cx, owner);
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
        if let Some(number) = self.saving.remove(&job) {
            self.was_saved(cx, number, result.is_ok());
        }
        if let Some(number) = self.setting_aside.remove(&job).filter(|_| result.is_ok()) {
            cx.disk.start(Job::Remove { path: mail::path(number) });
        }
        result
    }

    fn needs_saving(&self, number: u64) -> bool {
        self.boxes.get(number).is_some_and(|mail| !mail.is_stored())
    }

    /// Begins to save a message, if there is room.
    fn save(&mut self, cx: &mut Context, number: u64) -> Option<JobId> {
        let body = self.boxes.get(number)?.body.as_ref()?;
        self.boxes.check_total_room(body.size()).ok()?;
        let (name, contents) = (mail::file_name(number), store::write(body));
        let job = cx.disk.start(Job::SaveMail { name, contents });
        self.saving.insert(job, number);
        self.boxes.set_file(number, File::Saving);
        Some(job)
    }

    /// Saves a session's mail, for as long as there is room.
    fn save_all(&mut self, cx: &mut Context, owner: SessionId) {
        for number in self.boxes.accepted(owner) {
            if self.needs_saving(number) && self.save(cx, number).is_none() {
                return;
            }
        }
    }

    /// Moves the largest backlog of unacknowledged messages to the disk, if they take too much.
    fn free_memory(&mut self, cx: &mut Context) {
        if self.boxes.total().unsaved >= limits::UNSAVED && !self.disk_failed {
            let largest = self.boxes.owners().max_by_key(|&owner| self.boxes.load(owner).unsaved);
            largest.into_iter().for_each(|owner| self.save_all(cx, owner));
        }
    }

    fn was_saved(&mut self, cx: &mut Context, number: u64, success: bool) {
        self.disk_failed = !success;
        self.boxes.set_file(number, if success { File::Saved } else { File::Failed });
        let accepted = self.boxes.get(number).filter(|_| self.boxes.is_accepted(number));
        let Some(owner) = accepted.map(|mail| mail.owner) else { return };
        if success {
            self.boxes.cache(number, None);
        } else if self.stopped || cx.roster.connected(owner).is_none() {
            self.lose(cx, number, Loss::NotStored);
        }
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
            delete_file(cx, number, &mail);
        }
    }

    /// Gives up on mail that has grown too old.
    pub(super) fn sweep(&mut self, cx: &mut Context) {
        self.disk_failed = false;
        let now_ms = cx.now.unix_ms;
        self.lose_waiting(cx, Loss::Expired, |_, mail| is_expired(now_ms, mail.queued_at));
    }

    /// Gives up on waiting mail whose file has been deleted.
    pub(super) fn check_files(&mut self, cx: &mut Context, is_missing: impl Fn(&str) -> bool) {
        let is_gone =
            |number, mail: &Mail| mail.file == File::Saved && is_missing(&mail::file_name(number));
        self.lose_waiting(cx, Loss::Unreadable, is_gone);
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
            delete_file(cx, number, &mail);
        }
        self.losses.add(cx, mail, loss);
    }

    fn remove(&mut self, cx: &mut Context, number: u64) -> Option<Mail> {
        self.attempts.set(cx.disk, number, 0);
        self.boxes.remove(number)
    }
}

fn delete_file(cx: &mut Context, number: u64, mail: &Mail) {
    if mail.file != File::None {
        cx.disk.start(Job::Remove { path: mail::path(number) });
    }
}
