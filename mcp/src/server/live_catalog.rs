//! The tools being served, kept in step with their folder.
//!
//! The folder is polled. Unlike a watch on it, that also notices a script elsewhere, a link's target,
//! a folder that is replaced or does not exist yet, and changes on a network file system.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, watch};

use crate::tools::{Catalog, Look, Source};

const POLL: Duration = Duration::from_millis(500);
/// For each file, the least time between two looks at all. That keeps an idle server under 1% of a core.
const POLL_PER_FILE: Duration = Duration::from_micros(500);
/// Past so many files, a call looks only at the folder and at its tool's own file.
const MANY_FILES: usize = 100;
/// The time for an editor to get from moving a file aside to having written the new one.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// How long a scan may take before calls go by the last one.
const SCAN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a request waits for the first scan. Codex gives a server 10 s to start.
const FIRST_SCAN_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Debug)]
pub struct LiveCatalog {
    source: Option<Arc<Mutex<Source>>>,
    /// `None` before the first scan. Receivers wake only when the list changes.
    catalog: watch::Sender<Option<Arc<Catalog>>>,
    /// When the scan that is under way began.
    scanning: parking_lot::Mutex<Option<Instant>>,
    /// Whether a client has been answered without the first scan, which then counts as a change.
    is_overdue: AtomicBool,
}

impl LiveCatalog {
    pub fn watch(source: Option<Source>) -> Arc<Self> {
        let source = source.map(|source| Arc::new(Mutex::new(source)));
        let catalog = watch::Sender::new(source.is_none().then(Arc::default));
        let (scanning, is_overdue) = Default::default();
        let live = Arc::new(Self { source, catalog, scanning, is_overdue });
        let polled = live.clone();
        tokio::spawn(async move {
            let (mut look, mut last_full) = (Look::Everything, Instant::now());
            while let Some(size) = polled.refresh(look).await {
                tokio::time::sleep(POLL).await;
                look = Look::Folder;
                if last_full.elapsed().div_duration_f64(POLL_PER_FILE) >= size as f64 {
                    (look, last_full) = (Look::Everything, Instant::now());
                }
            }
        });
        live
    }

    /// The tools as they are on disk now, or as they last were if the disk does not answer.
    pub async fn fresh(self: &Arc<Self>) -> Result<Arc<Catalog>, &'static str> {
        self.after(Look::Everything).await
    }

    /// As [`Self::fresh`], for a call of this tool.
    pub async fn fresh_for(self: &Arc<Self>, name: &str) -> Result<Arc<Catalog>, &'static str> {
        let file_in = |catalog: &Arc<Catalog>| Some(catalog.served.get(name)?.origin.file.clone());
        let file = self.catalog.borrow().as_ref().and_then(file_in);
        self.after(file.map_or(Look::Everything, Look::File)).await
    }

    async fn after(self: &Arc<Self>, look: Look) -> Result<Arc<Catalog>, &'static str> {
        let stuck = self.scanning.lock().map(|since| since.elapsed()).unwrap_or_default();
        let has_scanned = self.catalog.borrow().is_some();
        let limit =
            if has_scanned { SCAN_TIMEOUT.saturating_sub(stuck) } else { FIRST_SCAN_TIMEOUT };
        let _ = tokio::time::timeout(limit, self.refresh(look)).await;
        self.catalog.borrow().clone().ok_or_else(|| {
            self.is_overdue.store(true, Ordering::Relaxed);
            "The tools have not been read yet, as their disk is slow. Try again later."
        })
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
        self.on_disk(|live, source| {
            let result = change(source);
            live.scan(source);
            result
        })
        .await
    }

    /// Scans the folder if a look finds a change, and tells how many files it has.
    async fn refresh(self: &Arc<Self>, look: Look) -> Option<usize> {
        self.on_disk(|live, source| {
            let look = match look {
                // A file that sorts earlier may now define this name, and would win.
                Look::File(_) if source.size() <= MANY_FILES => Look::Everything,
                look => look,
            };
            if !source.is_unchanged(&look) {
                live.scan(source);
            }
            source.size()
        })
        .await
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Source) -> T + Send + 'static,
    ) -> Option<T> {
        let (mut source, live) = (self.source.clone()?.lock_owned().await, self.clone());
        let work = tokio::task::spawn_blocking(move || {
            *live.scanning.lock() = Some(Instant::now());
            let result = work(&live, &mut source);
            *live.scanning.lock() = None;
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
            old.as_ref().map_or(self.is_overdue.load(Ordering::Relaxed), |old| !old.lists_as(&new))
        });
        let known: HashSet<_> = old.iter().flat_map(|old| &old.broken).collect();
        for broken in new.broken.iter().filter(|broken| !known.contains(broken)) {
            tracing::warn!("skipping {broken}");
        }
    }
}
