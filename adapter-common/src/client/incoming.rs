//! What a client does with each frame from the broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use unwedge_core::broker::limits;
use unwedge_core::wire::client::{FromBroker, Received};
use unwedge_core::{Cycle, DEFAULT_ASK_TIMEOUT, Instant, Peer};

use super::state::{Asked, Retry, State};
use crate::ask::error::AskError;
use crate::ask::link::{Answer, Declared, Response};
use crate::ask::message::{Attachment, Body, Delivery, Id, Message, MessageId, Origin};
use crate::ask::session_state::{Topic, Wakes};
use crate::runtime::Runtime;

/// An ask to this session: its asker's id and its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Debt(String, String);

impl Debt {
    pub(super) fn of(ask: &Message) -> Self {
        Self(ask.from().id().into(), ask.id().to_string())
    }

    pub(super) fn id(&self) -> &str {
        &self.1
    }
}

/// The asks whose answers are still wanted, with their deadlines.
#[derive(Debug, Default)]
pub(super) struct Owed {
    debts: BTreeMap<Debt, Instant>,
    prune_at: usize,
}

impl Owed {
    pub(super) fn contains(&self, ask: &Message) -> bool {
        self.debts.contains_key(&Debt::of(ask))
    }

    fn insert(&mut self, now: Instant, debt: Debt, due: Instant) {
        // A stock broker never says that an ask has ended.
        if self.debts.len() >= self.prune_at {
            self.debts.retain(|_, due| *due > now);
            self.prune_at = 64 + 2 * self.debts.len();
        }
        self.debts.insert(debt, due);
    }
}

/// Recent mail, and whether each has been read: a broker sends it again until it hears so.
#[derive(Debug, Default)]
pub(super) struct SeenMail(BTreeMap<u64, bool>);

impl SeenMail {
    pub(super) fn mark_read(&mut self, number: u64) {
        self.0.entry(number).and_modify(|read| *read = true);
    }

    /// Whether it was read, if it has come before.
    fn note(&mut self, number: u64) -> Option<bool> {
        let earlier = self.0.get(&number).copied();
        self.0.entry(number).or_insert(false);
        if self.0.len() > 2 * limits::MAILBOX {
            self.0.pop_first();
        }
        earlier
    }
}

impl<R: Runtime> State<R> {
    /// Takes one frame of `size` bytes.
    pub(super) fn take(
        &mut self,
        now: Instant,
        me: &Peer,
        frame: FromBroker<'_>,
        size: usize,
        wakes: &mut Wakes,
    ) {
        let (id, outcome): (_, Response) = match frame {
            FromBroker::Message(received) => return self.receive(now, received, size, wakes),
            FromBroker::Withdrawn { from, id } => {
                return self.withdrawn(&Debt(from.into(), id.into()), wakes);
            }
            FromBroker::Delivered { id, queued } => {
                let Some(Asked::Post { is_ask, settles, .. }) = self.asked(&id) else { return };
                let (is_ask, settled) = (*is_ask, settles.take());
                if settled.is_some_and(|debt| self.owed.debts.remove(&debt).is_some()) {
                    self.session.notify(Topic::Endings, wakes);
                }
                if is_ask {
                    return;
                }
                (id, Ok(Answer::Sent(if queued { Delivery::Queued } else { Delivery::Delivered })))
            }
            FromBroker::Refused { id, code, reason, cycle, suggestion } => {
                let absent = matches!(&*code, "E_TARGET_NOT_FOUND" | "E_TARGET_DISCONNECTED");
                let error = match self.asked(&id) {
                    Some(Asked::Wait {
                        peer: Some(peer),
                        retry: Some(Retry { next, until }),
                        ..
                    }) if absent => {
                        if now < *until {
                            *next = Some(now + Duration::from_millis(100));
                            return;
                        }
                        AskError::PeerLeft { peer: peer.clone() }
                    }
                    Some(
                        Asked::Post { to, .. }
                        | Asked::Wait { declared: Declared::For(to) | Declared::By(to), .. },
                    ) => refusal(me, to.clone(), &code, reason, cycle, suggestion),
                    _ => return,
                };
                (id, Err(error))
            }
            FromBroker::Declared { id, peer } => {
                let Some(Asked::Wait { declared, peer: known, retry }) = self.asked(&id) else {
                    return;
                };
                // From now on it is this very session, whoever takes its name.
                let (Declared::For(other) | Declared::By(other)) = declared;
                (*other, *retry) = (peer.id().into(), None);
                if known.replace(peer.clone()).is_some() {
                    return;
                }
                (id, Ok(Answer::Declared(peer)))
            }
            FromBroker::Ended { id, left: Some(peer) } => (id, Err(AskError::PeerLeft { peer })),
            // The ask's future knows its timeout.
            FromBroker::Ended { id, left: None } => {
                (id, Err(AskError::TimedOut { after: Duration::ZERO }))
            }
            FromBroker::Sessions { id, sessions } => (id, Ok(Answer::Sessions(sessions))),
            FromBroker::Status { id, status } => (id, Ok(Answer::Status(status))),
            FromBroker::Graph { id, page, more } => {
                let Some(Asked::Look(graph)) = self.asked(&id) else { return };
                graph.append(page);
                if more {
                    return;
                }
                let graph = std::mem::take(graph);
                (id, Ok(Answer::Graph(graph)))
            }
            FromBroker::Error { error, replaced } => {
                tracing::warn!("the broker says: {}", unwedge_core::Inert(&error));
                // Coming back would only throw the other one out in turn.
                return if replaced {
                    self.session.close(wakes)
                };
            }
            FromBroker::Registered { .. } | FromBroker::Other => return,
        };
        if let Some(token) = self.token(&id) {
            self.session.settle(token, outcome, wakes);
        }
    }

    fn asked(&mut self, wire_id: &str) -> Option<&mut Asked> {
        let token = self.token(wire_id)?;
        self.session.state(token)
    }

    fn receive(&mut self, now: Instant, received: Received<'_>, size: usize, wakes: &mut Wakes) {
        let Received {
            from,
            id,
            text,
            attachments,
            expects_reply,
            timeout,
            reply_to,
            late,
            failed,
            mail_id,
        } = received;
        let connection = self.connection;
        let origin = |size, mail| Origin::Wire { connection, size, mail };
        if let Some(read) = mail_id.and_then(|number| self.seen_mail.note(number)) {
            return self.mark_read(origin(size, mail_id.filter(|_| read)));
        }
        let ask = reply_to.as_deref().filter(|_| !late).and_then(|id| self.token(id));
        let ask = ask.filter(|&ask| {
            matches!(self.session.state(ask), Some(Asked::Post { is_ask: true, .. }))
        });
        let mut origin = origin(size, mail_id);
        if ask.is_some() {
            // It bypasses the inbox, so it counts as read now.
            self.mark_read(origin);
            origin = Origin::Wire { connection, size: 0, mail: None };
        }
        let wire_id = |id: &str| MessageId(Id::Wire(id.into()));
        let due = expects_reply.then(|| now + timeout.unwrap_or(DEFAULT_ASK_TIMEOUT));
        let message = Message::new(Body {
            id: wire_id(&id),
            from: Arc::new(from),
            text,
            attachments: attachments
                .into_iter()
                .map(|(name, content)| Attachment { name, content })
                .collect(),
            reply_to: reply_to.as_deref().map(wire_id),
            failed,
            late: reply_to.is_some() && ask.is_none(),
            due,
            origin,
        });
        if let Some(due) = due {
            self.owed.insert(now, Debt::of(&message), due);
        }
        match ask {
            Some(ask) => self.session.settle(ask, Ok(Answer::Reply(message)), wakes),
            None => self.session.deliver(message, wakes),
        }
    }

    /// An ask stays in the inbox, as its text may still matter. A plain message is taken back.
    fn withdrawn(&mut self, debt: &Debt, wakes: &mut Wakes) {
        if self.owed.debts.remove(debt).is_some() {
            self.session.notify(Topic::Endings, wakes);
        } else if let Some(unread) =
            self.session.take(|message| !message.expects_reply() && Debt::of(message) == *debt)
        {
            self.mark_read(unread.0.origin);
        }
    }
}

fn refusal(
    me: &Peer,
    name: String,
    code: &str,
    reason: String,
    cycle: Option<Vec<Peer>>,
    suggestion: Option<String>,
) -> AskError {
    match code {
        "E_MUTUAL_ASK" => {
            // A stock broker sees only cycles of two, and names nobody.
            let sessions = cycle.unwrap_or_else(|| vec![me.clone(), Peer::new(name, None, false)]);
            AskError::Deadlock { cycle: Cycle::new(sessions) }
        }
        "E_TARGET_NOT_FOUND" => AskError::NotFound { name, suggestion },
        "E_AMBIGUOUS_TARGET" => AskError::Ambiguous { name },
        "E_TARGET_DISCONNECTED" => AskError::NotConnected { name },
        "E_REPLY_TARGET" => AskError::NotAsked,
        "E_TOO_LARGE" => AskError::TooLarge { reason },
        "E_MAILBOX_FULL" | "E_TARGET_BUSY" => AskError::Limit { reason },
        _ => AskError::Rejected { reason },
    }
}
