//! Every interleaving of a few threads on the hub's own source files, compiled with loom's lock.

#![expect(dead_code, unused_imports, reason = "the included files also serve the public API")]

#[path = "../../../adapter-common/src/ask"]
mod ask {
    pub(crate) mod hub;
    pub(crate) mod link;
    pub(crate) mod token;
}

mod os {
    /// A lease, which no hub has.
    pub(crate) enum Handle {}
}

mod sync {
    pub(crate) use loom::sync::Mutex;

    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

mod races;
mod rig;
mod slots;
mod tasks;
