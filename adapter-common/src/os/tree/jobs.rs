//! [`Jobs`]: the processes that finished runs have left running, and that end together later.

use std::mem;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::TreeHandle;
use crate::os::threads;
use crate::sync::lock;

/// How often each tree is checked for having ended by itself. Nobody waits for that news, but a tree must
/// be forgotten before the id of its process group can pass to a stranger.
const CHECK_PERIOD: Duration = Duration::from_secs(2);

/// Internal: the jobs of a `Shell`, of `unwedge shell`, or of the tools of `unwedge mcp`. If this process
/// dies before it has ended them, its keeper does.
#[derive(Clone, Debug, Default)]
pub struct Jobs(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    trees: Vec<TreeHandle>,
    /// Whether a thread is checking the trees. It exits when none is left.
    is_watched: bool,
    /// Set once the jobs have been told to end, to the grace that they got.
    final_grace: Option<Duration>,
}

impl Jobs {
    /// Takes charge of the jobs of one run. After [`Self::end`], they are ended at once.
    pub fn add(&self, tree: TreeHandle) {
        let mut state = lock(&self.0);
        state.trees.push(tree);
        if let Some(grace) = state.final_grace {
            drop(state);
            drop(self.end(grace));
        } else if !state.is_watched {
            let jobs = self.clone();
            // If no thread can be started now, the next run's jobs try again.
            state.is_watched = threads::spawn("unwedge-jobs", move || jobs.watch()).is_ok();
        }
    }

    /// Whether all jobs are known to have ended. That news can be 2 s late.
    pub fn is_empty(&self) -> bool {
        lock(&self.0).trees.is_empty()
    }

    /// Sends SIGTERM to all jobs, and SIGKILL to those that outlast the grace. That goes ahead on a thread,
    /// whether or not the future is polled.
    pub fn end(&self, grace: Duration) -> impl Future<Output = ()> + Send + Sync + use<> {
        let mut state = lock(&self.0);
        state.final_grace = Some(grace);
        let trees = mem::take(&mut state.trees);
        drop(state);

        let ending = if trees.is_empty() {
            None
        } else {
            Some(threads::unblock(move || TreeHandle::end_all(&trees, grace)))
        };
        async {
            if let Some(ending) = ending {
                ending.await;
            }
        }
    }

    fn watch(&self) {
        loop {
            std::thread::sleep(CHECK_PERIOD);
            // A check can block, so it is made without the lock.
            let mut ended = lock(&self.0).trees.clone();
            ended.retain(|tree| tree.is_empty());
            for tree in &ended {
                tree.unregister();
            }

            let mut state = lock(&self.0);
            state.trees.retain(|tree| !ended.contains(tree));
            if state.trees.is_empty() {
                state.is_watched = false;
                return;
            }
        }
    }
}
