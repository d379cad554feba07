//! Conversions between a session's types, which the hub shares, and the protocol's.

use std::sync::Arc;

use unwedge_protocol::client::{self, Direction, Failure, Incoming, Options, RequestId};
use unwedge_protocol::frame::{self, Code, Refusal};

use crate::ask::error::{AskError, TIMED_OUT};
use crate::ask::link::{Answer, Declared, Outgoing, Recipient, Request, Token};
use crate::ask::message::{Attachment, Body, Clock, Delivery, Id, Message, MessageId, Origin};

pub(super) fn request_id(token: Token) -> RequestId {
    RequestId(token.0)
}

pub(super) fn request(request: &Request) -> Result<client::Request<'_>, AskError> {
    Ok(match request {
        Request::Send(Outgoing { to, text, timeout, durable, no_wake, released, ends }) => {
            let to = match to {
                Recipient::Named(name) => client::Recipient::Named(name),
                &Recipient::Asker { ref ask, failed } => match &ask.id().0 {
                    Id::Wire(id) if ask.expects_reply() => {
                        client::Recipient::Asker { peer: ask.from(), id, failed }
                    }
                    _ => return Err(AskError::NotAsked),
                },
            };
            let (timeout, durable, no_wake) = (*timeout, *durable, *no_wake);
            let (released, ends) = (*released, ends.map(request_id));
            client::Request::Send(to, text, Options { timeout, durable, no_wake, released, ends })
        }
        Request::Declare(Declared::For(other)) => client::Request::Declare(Direction::For, other),
        Request::Declare(Declared::By(other)) => client::Request::Declare(Direction::By, other),
        Request::Declare(Declared::ByCall(id)) => client::Request::Declare(Direction::ByCall, id),
        Request::Call(id) => client::Request::Call(id),
        Request::DeclareAny(others) => client::Request::DeclareAny(others),
        Request::Block(ask) => client::Request::Block(request_id(*ask)),
        Request::BlockAny(asks) => {
            client::Request::BlockAny(asks.iter().copied().map(request_id).collect())
        }
        Request::Acquire(pool, timeout) => client::Request::Acquire(pool, *timeout),
        Request::Sessions => client::Request::Sessions,
        Request::Graph => client::Request::Graph,
        Request::Status => client::Request::Status,
    })
}

pub(super) fn answer(answer: client::Answer, clock: Clock) -> Answer {
    match answer {
        client::Answer::Reply(reply) => Answer::Reply(message(reply, clock)),
        client::Answer::Sent(frame::Delivery::Queued) => Answer::Sent(Delivery::Queued),
        client::Answer::Sent(_) => Answer::Sent(Delivery::Delivered),
        client::Answer::Declared(peer) => Answer::Declared(peer),
        client::Answer::DeclaredAny(peers) => Answer::DeclaredAny(peers),
        client::Answer::Granted => Answer::Granted,
        client::Answer::Done => Answer::Done,
        client::Answer::Sessions(sessions) => Answer::Sessions(sessions),
        client::Answer::Graph(graph) => Answer::Graph(graph.into()),
        client::Answer::Status(status) => Answer::Status(status.into()),
    }
}

pub(super) fn error(failure: Failure) -> AskError {
    let (name, Refusal { code, reason, suggestion, candidates, .. }) = match failure {
        Failure::Refused(_, refusal) if refusal.code == Code::EMutualAsk => {
            return AskError::Deadlock { cycle: refusal.to_cycle() };
        }
        Failure::Refused(name, refusal) => (name, *refusal),
        Failure::PeerLeft(peer) => return AskError::PeerLeft { peer },
        Failure::TimedOut => return TIMED_OUT,
        Failure::SlotLost(pool, reason) => return AskError::SlotLost { pool, reason },
        Failure::BrokerLost => return AskError::BrokerLost,
        Failure::Closed => return AskError::Closed,
        Failure::Unsupported => return AskError::Unsupported,
    };
    match code {
        Code::EInvalidPool => AskError::InvalidPool { reason },
        Code::ETargetNotFound => AskError::NotFound { name, suggestion },
        Code::EAmbiguousTarget => AskError::Ambiguous {
            name,
            candidates: candidates.into_iter().map(Into::into).collect(),
        },
        code if code.is_unconfirmed() => AskError::Unconfirmed { reason },
        Code::ETargetDisconnected => AskError::NotConnected { name },
        Code::EReplyTarget => AskError::NotAsked,
        Code::ETooLarge => AskError::TooLarge { reason },
        Code::EMailboxFull | Code::ETargetBusy => AskError::Limit { reason },
        _ => AskError::Rejected { reason },
    }
}

pub(super) fn message(incoming: Incoming, clock: Clock) -> Message {
    let Incoming {
        id,
        from,
        text,
        attachments,
        reply_to,
        late,
        failed,
        no_wake,
        attempts,
        due,
        unread,
    } = incoming;
    let wire_id = |id: String| MessageId(Id::Wire(id.into()));
    let (id, from, reply_to) = (wire_id(id), Arc::new(from), reply_to.map(wire_id));
    let attachments =
        attachments.into_iter().map(|(name, content)| Attachment { name, content }).collect();
    let origin =
        Origin::Wire { connection: unread.connection, size: unread.size, mail: unread.mail };
    Message::new(Body {
        id,
        from,
        text,
        attachments,
        reply_to,
        failed,
        late,
        no_wake,
        attempts,
        due,
        clock,
        origin,
    })
}
