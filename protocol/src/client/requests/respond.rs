//! Turning the broker's frames into responses to the open requests.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::mem;

use unwedge_core::session::{Answer, AskError, Delivery, Direction, Response, TIMED_OUT, Token};
use unwedge_core::{Instant, Peer};

use super::{Kind, OpenRequest, REDECLARE_INTERVAL, Requests};
use crate::client::connection::Connection;
use crate::client::errors;
use crate::frame::{self, BrokerFrame, ClientFrame, Code, Refusal};

/// What one frame does to the request that it names.
enum Effect {
    /// The request stays open, and the user is told nothing.
    None,
    /// The request stays open, and the user gets this answer: its wait was admitted.
    Admitted(Answer),
    /// The request ends with this response.
    Finished(Response),
    /// A wait was declared again on a new connection, and this session of it is not back yet.
    PeerMissing(Peer),
}

impl Requests {
    /// Handles a frame that names the request `token`, and returns the response that it brings, if
    /// any. `me` is this client's session.
    pub(in crate::client) fn handle_frame(
        &mut self,
        now: Instant,
        conn: &mut Connection,
        me: &Peer,
        token: Token,
        frame: BrokerFrame,
    ) -> Option<Response> {
        // The user may have withdrawn the request while the frame was on its way.
        let request = self.open.get_mut(&token)?;
        let response = match request.apply(conn, me, frame) {
            Effect::None => return None,
            Effect::Admitted(answer) => return Some(Ok(answer)),
            Effect::PeerMissing(_) if now < self.redeclare_deadline => {
                self.redeclare_queue.insert((now + REDECLARE_INTERVAL, token));
                return None;
            }
            Effect::PeerMissing(peer) => Err(AskError::peer_left(peer)),
            Effect::Finished(response) => response,
        };
        self.open.remove(&token);
        Some(response)
    }
}

impl OpenRequest {
    fn apply(&mut self, conn: &mut Connection, me: &Peer, frame: BrokerFrame) -> Effect {
        match frame {
            // An ask can get this frame too, and goes on waiting for its reply.
            BrokerFrame::Delivered { delivery, .. } if self.kind == Kind::Message => {
                let delivery = match delivery {
                    Some(frame::Delivery::Queued) => Delivery::Queued,
                    // The frame itself says that the message was accepted. Its optional field only
                    // tells whether the message has to wait for its receiver.
                    _ => Delivery::Delivered,
                };
                Effect::Finished(Ok(Answer::Sent(delivery)))
            }
            BrokerFrame::Delivered { .. } if self.kind == Kind::Command => {
                Effect::Finished(Ok(Answer::Done))
            }
            // The frame names the target only if that has left. Otherwise the deadline has passed.
            BrokerFrame::AskEnded { peer, .. } => match peer {
                Some(target) => Effect::Finished(Err(AskError::peer_left(target.into()))),
                None => Effect::Finished(Err(TIMED_OUT)),
            },
            BrokerFrame::WaitDeclared { wait_id, peer } => {
                self.wait_declared(conn, wait_id, peer.into())
            }
            BrokerFrame::AnyDeclared { peers, .. } => {
                self.any_declared(peers.into_iter().map(Peer::from).collect())
            }
            BrokerFrame::WaitEnded { peer, .. } => self.wait_ended(peer.into()),
            BrokerFrame::Sessions { sessions, .. } => {
                // One-shot clients are not listed.
                let is_one_shot = false;
                // A malformed profile is left out, so that it does not hide all other sessions.
                let infos = sessions.iter().filter_map(|profile| profile.info(is_one_shot).ok());
                Effect::Finished(Ok(Answer::Sessions(infos.collect())))
            }
            BrokerFrame::Graph {
                sessions,
                edges,
                any_waits,
                pools,
                open_asks,
                activities,
                more,
                ..
            } => {
                // Only a faulty broker sends a graph for another kind of request, which then waits on.
                let Kind::Query(graph) = &mut self.kind else { return Effect::None };
                let sessions = sessions.into_iter().map(Peer::from).collect();
                graph.append(sessions, edges, any_waits, pools, open_asks, activities);
                if more {
                    return Effect::None;
                }
                Effect::Finished(Ok(Answer::Graph(Box::new(mem::take(graph)))))
            }
            BrokerFrame::Status { status, .. } => {
                Effect::Finished(Ok(Answer::Status(Box::new(status))))
            }
            // A `delivery_failed` frame is the refusal of any request, and not only of a message.
            other => match other.into_refusal() {
                Some(refusal) => self.refused(me, refusal),
                None => Effect::None,
            },
        }
    }

    /// The broker has admitted a wait between this session and `peer`.
    fn wait_declared(&mut self, conn: &mut Connection, wait_id: String, peer: Peer) -> Effect {
        match &self.kind {
            // The broker answers `block_ask` with this frame too.
            Kind::Block => Effect::Finished(Ok(Answer::Done)),
            &Kind::Declaring(direction) => {
                self.kind = Kind::Wait { direction, peer: peer.clone() };
                Effect::Admitted(Answer::Declared(peer))
            }
            // The wait was declared again, and another session has begun a call with the same id.
            Kind::Wait { direction: Direction::AwaitedByCall, peer: expected }
                if peer.id() != expected.id() =>
            {
                conn.send_if_possible(&ClientFrame::EndWait { wait_id });
                Effect::PeerMissing(expected.clone())
            }
            // The wait was declared again, which the user need not know.
            _ => Effect::None,
        }
    }

    /// The broker has admitted a wait for any of `peers`.
    fn any_declared(&mut self, peers: Vec<Peer>) -> Effect {
        match self.kind {
            Kind::DeclaringAny => {
                self.kind = Kind::WaitForAny(peers.clone());
                Effect::Admitted(Answer::DeclaredAny(peers))
            }
            Kind::WaitForAsks => Effect::Admitted(Answer::DeclaredAny(peers)),
            // The wait was declared again, which the user need not know.
            _ => Effect::None,
        }
    }

    /// The broker has ended a wait because of `peer`.
    fn wait_ended(&self, peer: Peer) -> Effect {
        let is_this_wait = match &self.kind {
            Kind::WaitForAny(_) | Kind::WaitForAsks => true,
            // If the ids differ, the frame is about a wait that `wait_declared` has found to be with
            // the wrong session, and has ended itself.
            Kind::Wait { peer: expected, .. } => peer.id() == expected.id(),
            _ => false,
        };
        if is_this_wait { Effect::Finished(Err(AskError::peer_left(peer))) } else { Effect::None }
    }

    /// The broker has refused the request, or has refused to declare its wait again.
    fn refused(&self, me: &Peer, mut refusal: Refusal) -> Effect {
        // pi-intercom's broker sees only cycles of two sessions, and does not name them.
        if refusal.code == Code::EMutualAsk && refusal.cycle.is_none() {
            // All that we know of the other session is how the user has named it.
            let is_one_shot = false;
            let other = Peer::from_parts(self.target.clone(), None, is_one_shot);
            refusal.cycle = Some(vec![me.into(), (&other).into()]);
        }

        // An admitted wait is refused only when it is declared again after a reconnect. These codes
        // then mean that its other session, or that session's call, may just not be back yet.
        let is_target_missing = matches!(
            refusal.code,
            Code::ETargetNotFound | Code::ETargetDisconnected | Code::EAmbiguousTarget
        );
        match &self.kind {
            Kind::Wait { peer, .. } if is_target_missing => Effect::PeerMissing(peer.clone()),
            Kind::WaitForAny(peers) if is_target_missing => {
                // The refusal should name the missing session. If it does not, the first stands in.
                let named = peers.iter().find(|peer| Some(peer.id()) == refusal.target.as_deref());
                match named.or(peers.first()) {
                    Some(peer) => Effect::PeerMissing(peer.clone()),
                    // Only a faulty broker has admitted a wait for nobody.
                    None => Effect::None,
                }
            }
            // There is no need to block on an ask that has ended.
            Kind::Block | Kind::WaitForAsks if refusal.code == Code::EAskEnded => {
                Effect::Finished(Ok(Answer::Done))
            }
            _ => Effect::Finished(Err(errors::from_refusal(refusal, &self.target))),
        }
    }
}
