//! [`Hub`]: where a host's sessions meet, which is either in this process or on a broker.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use futures_lite::future::poll_once;
use tokio::sync::Mutex;
use unwedge_adapter::internal::nesting::{Context, Id, WaitKind};
use unwedge_cli_common::connect;
use unwedge_tokio::{AskError, Cycle, Place, Session, SessionBuilder, Settings, WaitGuard};

use crate::error::{Error, Result};
use crate::host::Host;
use crate::member::{Member, Wait};
use crate::request::BrokerChoice;

pub struct Hub {
    /// The id of the request that has opened it. It also stands for the root session.
    id: Id,
    host_pid: u32,
    venue: Venue,
    /// The session of the code that is outside any other. Nobody is meant to ask it.
    root: Mutex<Option<Rc<Member>>>,
    /// The open sessions but the root.
    members: RefCell<HashMap<Id, Rc<Member>>>,
}

enum Venue {
    Local(unwedge_tokio::Hub),
    Broker(Settings),
}

/// The wait of a session's parent for it.
pub struct ParentWait {
    _edge: WaitGuard,
    _wait: Option<Wait>,
}

impl Hub {
    pub fn new(id: Id, host_pid: u32, host: &Host, broker: Option<BrokerChoice>) -> Result<Self> {
        let venue = match broker {
            Some(choice) => Venue::Broker(settings_of(choice, host)?),
            None => Venue::Local(unwedge_tokio::Hub::new()),
        };
        Ok(Self { id, host_pid, venue, root: Mutex::default(), members: RefCell::default() })
    }

    /// The settings that lead to its broker, if it has one.
    pub fn broker_settings(&self) -> Option<&Settings> {
        match &self.venue {
            Venue::Local(_) => None,
            Venue::Broker(settings) => Some(settings),
        }
    }

    /// On a broker the root is a one-shot client, which closes if it loses the broker. It is then replaced.
    pub async fn root(&self) -> Result<Rc<Member>> {
        let mut root = self.root.lock().await;
        if let Some(member) = &*root
            && !member.session.is_closed()
        {
            return Ok(Rc::clone(member));
        }
        let name = format!("pid {}", self.host_pid);
        let session = self.join(&name, SessionBuilder::one_shot).await?;
        Ok(Rc::clone(root.insert(Rc::new(Member::new(self.id, session)))))
    }

    /// The root, unless there is none yet or it is still connecting.
    pub fn connected_root(&self) -> Option<Rc<Member>> {
        self.root.try_lock().ok()?.clone()
    }

    async fn join(
        &self,
        name: &str,
        configure: impl FnOnce(SessionBuilder) -> SessionBuilder,
    ) -> Result<Session> {
        match &self.venue {
            Venue::Local(hub) => Ok(hub.join(name)?),
            Venue::Broker(settings) => {
                let builder =
                    connect::session(settings).name(name).pid(self.host_pid).read_receipts();
                Ok(configure(builder).connect().await?)
            }
        }
    }

    /// Opens a session, for which `parent` waits as far as `context` says so.
    pub async fn open_session(
        &self,
        id: Id,
        name: &str,
        lasting_id: Option<String>,
        parent: &Rc<Member>,
        context: &Context,
    ) -> Result<(Rc<Member>, Option<ParentWait>)> {
        if lasting_id.is_some() && self.broker_settings().is_none() {
            return Err(Error::Invalid("only a session on a broker can choose its id".into()));
        }
        // This begins before the connection, so that a parent which starts to receive meanwhile is freed.
        let is_top_level = parent.id == self.id;
        let is_awaited = !is_top_level && !context.is_background_of(parent.id);
        let mut wait = None;
        if is_awaited || parent.has_holder(context) {
            wait = Some(parent.begin_wait(id, WaitKind::Inferred, context));
        }

        let set_id = |builder: SessionBuilder| match lasting_id {
            Some(id) => builder.id(id),
            None => builder,
        };
        let session = self.join(name, set_id).await?;

        let host_call = self.broker_settings().and_then(Settings::call);
        let edge = match (&wait, host_call) {
            (Some(wait), _) => Some(wait.task().wait_for(session.me()).await),
            (None, Some(call)) if !context.is_background_of(self.id) => {
                Some(session.awaited_by_call(call).await)
            }
            (None, _) => None,
        };
        let parent_wait = match edge {
            Some(Ok(edge)) => Some(ParentWait { _edge: edge, _wait: wait }),
            Some(Err(error @ AskError::Limit { .. })) => return Err(error.into()),
            // The parent has left meanwhile, or the broker is pi-intercom's, which has no declared waits.
            Some(Err(_)) | None => None,
        };

        let member = Rc::new(Member::new(id, session));
        self.members.borrow_mut().insert(id, Rc::clone(&member));
        Ok((member, parent_wait))
    }

    pub async fn close_session(&self, member: &Member) {
        self.members.borrow_mut().remove(&member.id);
        member.end().await;
    }

    pub async fn close(&self) {
        if let Venue::Local(hub) = &self.venue {
            hub.close();
        }
        let root = self.root.lock().await.take();
        let members: Vec<_> = self.members.take().into_values().chain(root).collect();
        // The first poll leaves. So all have left, even if the host does not wait for the rest.
        for member in &members {
            poll_once(member.end()).await;
        }
        for member in &members {
            member.end().await;
        }
    }

    /// Begins a wait, and does so again if its refusal may be out of date.
    ///
    /// Each session has its own connection. So a broker can judge one session's wait before it has read
    /// that another has freed a slot or begun to receive, although the host did that first.
    pub async fn judge<T>(
        &self,
        waiter: &Member,
        begin: impl AsyncFn() -> std::result::Result<T, AskError>,
    ) -> std::result::Result<T, AskError> {
        match begin().await {
            Err(AskError::Deadlock { cycle, .. }) if self.catch_up(waiter, &cycle).await => {
                begin().await
            }
            result => result,
        }
    }

    /// Waits until the broker has read all that our other sessions in `cycle` have sent. Returns whether
    /// there are any.
    async fn catch_up(&self, waiter: &Member, cycle: &Cycle) -> bool {
        if self.broker_settings().is_none() {
            return false;
        }
        let mut others: Vec<_> = self.members.borrow().values().cloned().collect();
        others.extend(self.connected_root());
        others
            .retain(|other| other.id != waiter.id && cycle.sessions().contains(other.session.me()));
        for other in &others {
            if let Err(error) = other.session.broker_status().await {
                tracing::debug!(%error, "a session in a refused cycle has no round trip");
            }
        }
        !others.is_empty()
    }
}

fn settings_of(choice: BrokerChoice, host: &Host) -> Result<Settings> {
    let mut settings = host.settings.clone();
    match (choice.dir, choice.socket) {
        (Some(_), Some(_)) => {
            return Err(Error::Invalid("give a broker's dir or its socket, not both".into()));
        }
        (folder @ Some(_), None) => {
            settings = settings.with_place(Place::in_folder(host.resolve(folder)?));
        }
        (None, socket @ Some(_)) => {
            settings = settings.with_place(Place::at_socket(host.resolve(socket)?));
        }
        (None, None) => {}
    }
    if let Some(scope) = choice.scope {
        settings = settings.with_scope(scope);
    }
    Ok(connect::pinned(&settings)?)
}
