//! The user's tools, kept in step with their files.
//!
//! The files are checked for changes before each list and each tool call, and twice a second
//! besides, so that the client can be notified. Unlike a watch on the folder, polling also notices
//! a script elsewhere, a link's target, a folder that is replaced or does not exist yet, and
//! changes on a network file system.
//!
//! A disk can hang, so all work on it runs on a thread, one piece at a time. If that takes too
//! long, requests are served from the last scan.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::tools::{Catalog, ChangeCheck, Source};

/// Short enough that a user who saves a tool's file sees no delay to speak of.
const POLL_PERIOD: Duration = Duration::from_millis(500);
/// Each file adds this much to the least time between two polls that check every file. That keeps
/// an idle server under 1% of a core. The polls in between check only the folder.
const FULL_POLL_PERIOD_PER_FILE: Duration = Duration::from_micros(500);
/// With more files than this, a tool call checks only the folder and its own tool's file. Each file
/// costs a system call or two, and the number is a guess at where that begins to slow a tool call.
const MANY_FILES: usize = 100;
/// Some editors save by renaming the old file and then writing a new one, so that its tools vanish
/// for a moment. This is a guess at the length of that moment.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// How long work on the disk may take before requests are served from the last scan. It is a guess
/// at what a working disk seldom needs.
const SCAN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a request waits for the first scan. Codex gives a server 10 s to start.
const FIRST_SCAN_TIMEOUT: Duration = Duration::from_secs(8);

/// The first scan has not finished in time. The text is for the model.
#[derive(Debug, thiserror::Error)]
#[error("The tools have not been read yet, as their disk is slow. Try again later.")]
pub struct NotScannedYet;

#[derive(Debug)]
pub struct LiveCatalog {
    /// `None` if the server was started without `--tools`.
    source: Option<Arc<Mutex<Source>>>,
    /// The result of the last scan, if there has been one. Receivers wake only when the list that a
    /// client sees has changed.
    latest: watch::Sender<Option<Arc<Catalog>>>,
    /// When the work on the disk that is under way began.
    busy_since: parking_lot::Mutex<Option<Instant>>,
    /// Whether a request has been answered before the first scan had ended. The client may then
    /// have a list without the user's tools, so it must be notified of that scan.
    has_answered_early: AtomicBool,
}

impl LiveCatalog {
    /// Starts to poll `source`.
    pub fn watch(source: Option<Source>) -> Arc<Self> {
        let latest = match source {
            Some(_) => None,
            None => Some(Arc::new(Catalog::default())),
        };
        let catalog = Arc::new(Self {
            source: source.map(|source| Arc::new(Mutex::new(source))),
            latest: watch::Sender::new(latest),
            busy_since: parking_lot::Mutex::new(None),
            has_answered_early: AtomicBool::new(false),
        });
        tokio::spawn(catalog.clone().keep_polling());
        catalog
    }

    /// Returns only if there is no folder, or if a scan has panicked. After a panic, each request
    /// still checks the files.
    async fn keep_polling(self: Arc<Self>) {
        let mut check = ChangeCheck::Everything;
        let mut last_full_poll = Instant::now();
        while let Some(file_count) = self.refresh(check).await {
            sleep(POLL_PERIOD).await;
            if last_full_poll.elapsed() >= FULL_POLL_PERIOD_PER_FILE.mul_f64(file_count as f64) {
                check = ChangeCheck::Everything;
                last_full_poll = Instant::now();
            } else {
                check = ChangeCheck::Folder;
            }
        }
    }

    /// The tools as they are on disk now, or as they last were if the disk does not answer.
    pub async fn current(self: &Arc<Self>) -> Result<Arc<Catalog>, NotScannedYet> {
        self.current_after(ChangeCheck::Everything).await
    }

    /// As [`Self::current`], but in a large folder only the tool `name` is sure to be up to date.
    pub async fn current_for_tool(
        self: &Arc<Self>,
        name: &str,
    ) -> Result<Arc<Catalog>, NotScannedYet> {
        let latest = self.latest();
        let check = match latest.as_ref().and_then(|catalog| catalog.served.get(name)) {
            Some(served) => ChangeCheck::FolderAndFile(served.origin.file.clone()),
            None => ChangeCheck::Everything,
        };
        self.current_after(check).await
    }

    async fn current_after(
        self: &Arc<Self>,
        check: ChangeCheck,
    ) -> Result<Arc<Catalog>, NotScannedYet> {
        let limit = if self.latest.borrow().is_some() {
            // The timeout counts from the start of the work that is under way, if there is any. So
            // while the disk hangs, each new request does not wait for the whole timeout again.
            let busy_for = self.busy_since.lock().map(|since| since.elapsed()).unwrap_or_default();
            SCAN_TIMEOUT.saturating_sub(busy_for)
        } else {
            FIRST_SCAN_TIMEOUT
        };
        if timeout(limit, self.refresh(check)).await.is_err() {
            tracing::debug!("the disk of the tools has not answered in time");
        }

        let Some(catalog) = self.latest() else {
            self.has_answered_early.store(true, Ordering::Relaxed);
            return Err(NotScannedYet);
        };
        Ok(catalog)
    }

    /// A receiver that is woken by each change to the list of tools from now on.
    pub fn changes(&self) -> watch::Receiver<Option<Arc<Catalog>>> {
        self.latest.subscribe()
    }

    /// Applies `change` to the folder, and then scans it. Returns `None` if there is no folder,
    /// or after a panic.
    pub async fn edit<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Source) -> T + Send + 'static,
    ) -> Option<T> {
        self.on_disk_thread(|this, source| {
            let result = change(source);
            this.scan_and_publish(source);
            result
        })
        .await
    }

    fn latest(&self) -> Option<Arc<Catalog>> {
        self.latest.borrow().clone()
    }

    /// Scans the folder if `check` finds a change. Returns the number of tool files, or `None` if
    /// there is no folder or the scan has panicked.
    async fn refresh(self: &Arc<Self>, check: ChangeCheck) -> Option<usize> {
        self.on_disk_thread(|this, source| {
            // If two files define a tool with one name, the file that sorts first wins. So an edit
            // to another file can change which tool a tool call means, and every file is checked
            // while that is cheap.
            let check = match check {
                ChangeCheck::FolderAndFile(_) if source.file_count() <= MANY_FILES => {
                    ChangeCheck::Everything
                }
                other => other,
            };
            if !source.is_unchanged(&check) {
                this.scan_and_publish(source);
            }
            source.file_count()
        })
        .await
    }

    /// Runs `work` on a thread, once earlier work has ended. Returns `None` if there is no folder,
    /// or if `work` panics.
    async fn on_disk_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Source) -> T + Send + 'static,
    ) -> Option<T> {
        let mut source = self.source.clone()?.lock_owned().await;
        let this = self.clone();
        let thread = spawn_blocking(move || {
            *this.busy_since.lock() = Some(Instant::now());
            let result = work(&this, &mut source);
            *this.busy_since.lock() = None;
            result
        });
        match thread.await {
            Ok(result) => Some(result),
            Err(error) => {
                tracing::debug!("work on the tools folder has not finished: {error}");
                None
            }
        }
    }

    /// This blocks on the disk.
    fn scan_and_publish(&self, source: &mut Source) {
        let old = self.latest();
        let mut new = source.scan();
        if let Some(old) = &old
            && (!old.has_same_listing(&new) || old.broken != new.broken)
        {
            // The scan may have caught an editor halfway through saving a file.
            std::thread::sleep(DEBOUNCE);
            new = source.scan();
        }

        let new = Arc::new(new);
        // The new catalog is always stored. What the closure returns decides only whether the
        // receivers of `changes` wake, and so whether the client is notified.
        self.latest.send_if_modified(|latest| {
            *latest = Some(new.clone());
            match &old {
                Some(old) => !old.has_same_listing(&new),
                None => self.has_answered_early.load(Ordering::Relaxed),
            }
        });
        warn_of_newly_broken(old.as_deref(), &new);
    }
}

fn warn_of_newly_broken(old: Option<&Catalog>, new: &Catalog) {
    let already_broken: HashSet<_> = match old {
        Some(old) => old.broken.iter().collect(),
        None => HashSet::new(),
    };
    for broken in &new.broken {
        if !already_broken.contains(broken) {
            tracing::warn!("skipping {broken}");
        }
    }
}
