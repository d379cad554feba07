//! What the suite needs that does not depend on the runtime under test.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use futures_lite::future::{or, poll_once};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// A broker on a thread of its own, until this is dropped.
pub struct Served {
    pub stop: Option<smol::channel::Sender<()>>,
    pub thread: Option<JoinHandle<()>>,
}

impl Drop for Served {
    fn drop(&mut self) {
        self.stop = None;
        self.thread.take().unwrap().join().unwrap();
    }
}

/// Fails a test that hangs, long before any ask's own timeout would end it.
pub async fn bounded<T>(test: impl Future<Output = T>) -> T {
    or(test, async {
        smol::Timer::after(Duration::from_secs(90)).await;
        panic!("the test hangs")
    })
    .await
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        smol::Timer::after(Duration::from_millis(5)).await;
    }
}

/// Polls a future once, which sends an ask, and hands it back.
pub async fn begun<F: Future + Unpin>(mut future: F) -> F {
    assert!(poll_once(&mut future).await.is_none(), "it ended at once");
    future
}

/// The `tracing` events of this thread during `work`, each as its fields.
pub fn events_of(work: impl FnOnce()) -> Vec<String> {
    // With a single subscriber, tracing would cache another thread's lack of interest.
    let _second = tracing::Dispatch::new(Recorder::default());
    let recorder = Recorder::default();
    tracing::subscriber::with_default(recorder.clone(), work);
    recorder.0.lock().unwrap().clone()
}

#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<String>>>);

impl Subscriber for Recorder {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| line += &format!("{value:?} "));
        self.0.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
