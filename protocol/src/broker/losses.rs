//! Telling senders, and the log, of the messages that the broker has given up on.

use unwedge_core::Inert;

use super::context::Context;
use super::mailboxes::Mail;
use crate::frame::{BrokerFrame, Lenient, Loss, NewSession, Object, Profile, encode};
use crate::pi;
use crate::prelude::*;
use crate::session::Identity;

/// How many messages one notice or one line of the log names.
const NAMED: usize = 64;

/// The sender, the receiver and the cause that some losses share.
type Group = (SessionId, SessionId, Loss);

#[derive(Clone, Debug, Default)]
pub(super) struct Losses {
    /// The receiver, who may be forgotten by now, and the messages' ids.
    untold: BTreeMap<Group, (Identity, Vec<Arc<str>>)>,
    count: usize,
    notices: u64,
}

impl Losses {
    /// How many there have been.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn add(&mut self, cx: &Context, mail: Mail, loss: Loss) {
        let receiver = || (cx.roster.identity(mail.owner).cloned().unwrap_or_default(), Vec::new());
        let (_, ids) =
            self.untold.entry((mail.key.session, mail.owner, loss)).or_insert_with(receiver);
        ids.push(mail.key.id);
        self.count += 1;
    }

    /// Tells a sender, if it is connected, of some of its messages. Returns the line for the log.
    pub(super) fn report_next(&mut self, cx: &mut Context) -> Option<String> {
        let (group, (to, mut ids)) = self.untold.pop_first()?;
        if ids.len() > NAMED {
            self.untold.insert(group, (to.clone(), ids.split_off(NAMED)));
        }
        let (sender, receiver, loss) = group;
        let (peer, list) = (to.peer(), ids.join(", "));
        match cx.roster.connected(sender) {
            None => {}
            Some(sender) if sender.who.is_ours() => {
                for id in &ids {
                    let (message_id, to) = (id.to_string(), (&peer).into());
                    let (cause, reason) = (Lenient(Some(loss)), loss.to_string());
                    let frame = BrokerFrame::MessageLost { message_id, to, cause, reason };
                    cx.conns.notify(sender.conn, &frame.encode());
                }
            }
            // A stock client knows no such frame, and only a message reaches its user.
            Some(sender) => {
                let text = format!(
                    "[broker notice] NOT an answer or approval: a message of yours to {peer} was \
                     not handled, as {loss}. Message ids: {list}"
                );
                self.notices += 1;
                let (now_ms, tag) =
                    (cx.now.unix_ms, format!("{}-{}", cx.now.unix_ms, self.notices));
                let notice = |from| pi::notice(now_ms, &from, &tag, &text, None);
                profile(&to).and_then(notice).inspect(|frame| cx.conns.notify(sender.conn, frame));
            }
        }
        let from =
            cx.roster.peer(sender).map_or("a client that has left".into(), |it| it.to_string());
        let note = format!("message not handled: {from} → {peer} ({}): {loss}", Inert(&list));
        // Whoever watches the receiver should learn why it has stopped failing.
        let receiver = cx.roster.connected(receiver).filter(|it| it.who.is_ours());
        if let Some(receiver) = receiver.filter(|_| loss == Loss::SetAside) {
            cx.conns.notify(receiver.conn, &BrokerFrame::error(&note).encode());
        }
        Some(note)
    }
}

/// A Session for one that is known only by its identity.
fn profile(who: &Identity) -> Option<Profile> {
    let (name, cwd, model) = (who.name.clone(), who.folder.clone(), "unknown".into());
    let session = encode(&NewSession { name, cwd, model, pid: 0, started_at: 0, last_activity: 0 });
    Profile::new(&Object::parse(&session).ok()?, &who.id, "none").ok()
}
