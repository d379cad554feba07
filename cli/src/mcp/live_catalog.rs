//! The tools being served, kept in step with their folder.
//!
//! The folder is polled. Unlike a watch on it, that also notices a script elsewhere, a link's target,
//! a folder that is replaced or does not exist yet, and changes on a network file system.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};

use crate::tools::{Catalog, Source};

const POLL: Duration = Duration::from_millis(500);
/// The time for an editor to get from moving a file aside to having written the new one.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// How long a call waits for a stuck disk before it goes by the last scan.
const SCAN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct LiveCatalog {
    source: Option<Arc<Mutex<Source>>>,
    /// `None` before the first scan. Receivers wake only when the list changes.
    catalog: watch::Sender<Option<Arc<Catalog>>>,
}

impl LiveCatalog {
    pub fn watch(source: Option<Source>) -> Arc<Self> {
        let source = source.map(|source| Arc::new(Mutex::new(source)));
        let live = Arc::new(Self { source, catalog: watch::Sender::new(None) });
        let polled = live.clone();
        tokio::spawn(async move {
            while polled.edit(|_| ()).await.is_some() {
                tokio::time::sleep(POLL).await;
            }
        });
        live
    }

    /// The tools as they are on disk now.
    pub async fn fresh(self: &Arc<Self>) -> Arc<Catalog> {
        // Before the first scan, there is nothing to go by.
        let limit = if self.catalog.borrow().is_some() { SCAN_TIMEOUT } else { Duration::MAX };
        let _ = tokio::time::timeout(limit, self.edit(|_| ())).await;
        self.catalog.borrow().clone().unwrap_or_default()
    }

    /// Tells of each change to the list from now on.
    pub fn changes(&self) -> watch::Receiver<impl Sized + use<>> {
        self.catalog.subscribe()
    }

    /// Makes a change to the folder, and then scans it. `None` if there is no folder.
    pub async fn edit<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Source) -> T + Send + 'static,
    ) -> Option<T> {
        let (mut source, live) = (self.source.clone()?.lock_owned().await, self.clone());
        let work = tokio::task::spawn_blocking(move || {
            let result = change(&mut source);
            live.scan(&mut source);
            result
        });
        work.await.ok()
    }

    /// Publishes the catalog, and warns of what has newly broken.
    fn scan(&self, source: &mut Source) {
        let (old, mut new) = (self.catalog.borrow().clone(), source.scan());
        if old.as_ref().is_some_and(|old| !old.lists_as(&new) || old.broken != new.broken) {
            std::thread::sleep(DEBOUNCE);
            new = source.scan();
        }
        let new = Arc::new(new);
        self.catalog.send_if_modified(|catalog| {
            *catalog = Some(new.clone());
            old.as_ref().is_some_and(|old| !old.lists_as(&new))
        });
        let known: HashSet<_> = old.iter().flat_map(|old| &old.broken).collect();
        for broken in new.broken.iter().filter(|broken| !known.contains(broken)) {
            tracing::warn!("skipping {broken}");
        }
    }
}
