//! What differs between systems in how a command meets its caller. Each system has the same modules.
//!
//! | Module | Supplies |
//! | --- | --- |
//! | `signals` | The signals that stop or pause a command |
//! | `stdio` | Our own streams: reading and writing them, and telling whether their other ends have gone |
//! | `terminal` | The modes of our terminal |
//! | `descriptors` | The limit on open files |

#[cfg(unix)]
mod unix {
    pub mod descriptors;
    pub mod signals;
    pub mod stdio;
    pub mod terminal;
}
#[cfg(windows)]
mod windows {
    pub mod descriptors;
    pub mod signals;
    pub mod stdio;
    pub mod terminal;
}

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;
