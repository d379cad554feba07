//! The I/O drivers of unwedge, written once for every runtime.
//!
//! Depend on `unwedge-tokio` or `unwedge-smol` instead: they export everything here with the
//! runtime parameter `R` filled in.

#![cfg(unix)]

mod clock;
mod place;
mod runtime;
mod settings;
mod socket;
mod sys;

pub use api::*;

/// The items that have no runtime parameter, which each adapter exports as they are.
#[doc(hidden)]
pub mod api {
    pub use unwedge_core::{ParseError, parse_duration, parse_size};

    #[doc(hidden)]
    pub use unwedge_core::show_duration;

    pub use crate::place::{Place, PlaceError};
    pub use crate::settings::Settings;
}

/// Internal: how our own crates reach each other. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::runtime::{Interest, Io, Runtime, Timer, read};
}

/// Internal: exports the whole API for one runtime, so that the adapters cannot drift apart.
#[doc(hidden)]
#[macro_export]
macro_rules! export_api {
    ($runtime:ty) => {
        #[doc(inline)]
        pub use $crate::api::*;
    };
}
