//! [`Slot`]: a slot that the host holds, and may free for a while.
//!
//! An agent's tool calls run at once, and each may release the agent's one slot while it waits for a
//! child. So releases are counted: the first frees the slot, and the end of the last takes it again.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use unwedge_adapter::internal::nesting::{Context, Id, WaitKind};
use unwedge_tokio::{AskError, Permit, Pool};

use crate::hub::Hub;
use crate::job::Job;
use crate::member::{Holding, Member, Task, TaskSlot};
use crate::request::Timeout;

/// The slot is freed when this is dropped.
pub struct Slot {
    state: watch::Sender<State>,
    claim: Rc<Claim>,
    task: Task,
    /// From the host's `ack` on, this has its later work count as done under the slot.
    holding: Option<Holding>,
    /// It runs [`hold`], which owns the permit.
    _holder: Option<Job>,
    /// This keeps the session from leaving, and so is dropped after the permit.
    _counted: Option<TaskSlot>,
}

/// A view of a slot that does not keep it held.
pub struct SlotWatch(watch::Sender<State>);

struct State {
    /// How many releases are open.
    releases: usize,
    stage: Stage,
}

enum Stage {
    Held,
    /// It has been released, and perhaps is queued for again.
    Free,
    /// It could not be taken again after a release. The end of the next release tries once more.
    Refused(AskError),
    /// Another holder may have it. This is final.
    Lost(AskError),
    /// The host has given it back. This is final.
    Closed,
}

/// All that is needed to take the slot, and to take it again.
pub struct Claim {
    pub id: Id,
    pub hub: Rc<Hub>,
    pub member: Rc<Member>,
    pub pool: Pool,
    pub timeout: Timeout,
    pub context: Context,
}

impl Claim {
    async fn acquire(&self, task: &Task, timeout: Option<Duration>) -> Result<Permit, AskError> {
        let wait =
            self.member.begin_wait_in(task.clone(), self.id, WaitKind::Explicit, &self.context);
        let acquire = async || match timeout {
            None => wait.task().acquire(&self.pool).await,
            // A broker's answer would come too late for a timeout of zero, even with a slot free.
            Some(timeout) if timeout.is_zero() => {
                let permit = wait.task().try_acquire(&self.pool).await?;
                permit.ok_or_else(|| AskError::timed_out(timeout, Some(self.pool.clone())))
            }
            Some(timeout) => wait.task().acquire(&self.pool).timeout(timeout).await,
        };
        self.hub.judge(&self.member, acquire).await
    }
}

impl Slot {
    pub async fn acquire(claim: Claim) -> Result<Self, AskError> {
        let task = claim.member.begin_task(&claim.context);
        let permit = claim.acquire(&task, claim.timeout.get()).await?;

        let counted = claim.member.count_slot(&claim.context);
        let claim = Rc::new(claim);
        let state = watch::Sender::new(State { releases: 0, stage: Stage::Held });
        let holder = Job::start(hold(Rc::clone(&claim), task.clone(), permit, state.clone()));
        Ok(Self { state, claim, task, holding: None, _holder: holder, _counted: counted })
    }

    /// Notes that the host has heard of the grant. What it has begun before is not done under this slot.
    pub fn acknowledge(&mut self) {
        let Claim { id, member, context, .. } = &*self.claim;
        if self.holding.is_none() {
            self.holding = Some(member.begin_holding(*id, context, &self.task));
        }
    }

    pub fn watch(&self) -> SlotWatch {
        SlotWatch(self.state.clone())
    }

    /// Frees the slot, and fails if it had been lost before.
    pub fn close(self) -> Result<(), AskError> {
        match &self.state.borrow().stage {
            Stage::Lost(AskError::Closed) => Err(AskError::slot_lost(
                self.claim.pool.clone(),
                "its session or its hub was closed",
            )),
            Stage::Lost(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.state.send_modify(|state| {
            if !matches!(state.stage, Stage::Lost(_)) {
                state.stage = Stage::Closed;
            }
        });
    }
}

impl SlotWatch {
    /// Completes once the slot is free.
    pub async fn release(self) -> Result<Release, AskError> {
        self.0.send_modify(|state| state.releases += 1);
        let release = Release(self);
        let is_free = |state: &State| match &state.stage {
            Stage::Held | Stage::Refused(_) => None,
            Stage::Free | Stage::Closed => Some(Ok(())),
            Stage::Lost(error) => Some(Err(error.clone())),
        };
        until(&release.0.0, is_free).await?;
        Ok(release)
    }

    /// Completes once the slot is held, or as soon as a release keeps it free.
    pub async fn regained(&self) -> Result<(), AskError> {
        let outcome = |state: &State| match &state.stage {
            Stage::Free if state.releases == 0 => None,
            Stage::Refused(error) | Stage::Lost(error) => Some(Err(error.clone())),
            _ => Some(Ok(())),
        };
        until(&self.0, outcome).await
    }

    /// Waits until the slot is lost or closed, and tells why.
    pub async fn lost(&self) -> AskError {
        let reason = |state: &State| match &state.stage {
            Stage::Lost(error) => Some(error.clone()),
            Stage::Closed => Some(AskError::Closed),
            _ => None,
        };
        until(&self.0, reason).await
    }
}

/// Keeps a slot free until it is dropped.
pub struct Release(SlotWatch);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| state.releases -= 1);
    }
}

/// Has the slot held while no release is open.
async fn hold(claim: Rc<Claim>, task: Task, permit: Permit, state: watch::Sender<State>) {
    let enter = |stage| state.send_modify(|state| state.stage = stage);
    let released = || until(&state, |state| (state.releases > 0).then_some(()));
    let wanted = || until(&state, |state| (state.releases == 0).then_some(()));

    // One who would not queue for a first slot has to queue for getting it back.
    let timeout = claim.timeout.get().filter(|timeout| !timeout.is_zero());

    let mut permit = Some(permit);
    loop {
        match permit.take() {
            Some(mut permit) => tokio::select! {
                biased;
                error = permit.lost() => {
                    enter(Stage::Lost(error));
                    // The host may still be at work, so the claim lasts until it closes the slot.
                    return pending().await;
                }
                () = released() => {}
            },
            None => released().await,
        }
        enter(Stage::Free);

        wanted().await;
        tokio::select! {
            biased;
            () = released() => {}
            result = claim.acquire(&task, timeout) => match result {
                Ok(granted) => {
                    permit = Some(granted);
                    enter(Stage::Held);
                }
                Err(error) => enter(Stage::Refused(error)),
            },
        }
    }
}

/// Waits until `check` gives a value for the state.
async fn until<T>(state: &watch::Sender<State>, check: impl Fn(&State) -> Option<T>) -> T {
    let mut changes = state.subscribe();
    loop {
        if let Some(value) = check(&changes.borrow_and_update()) {
            return value;
        }
        changes.changed().await.expect("the sender is borrowed");
    }
}
