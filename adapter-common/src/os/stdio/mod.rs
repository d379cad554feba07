//! What a run needs from the system for its child's standard streams.
//!
//! | Module | A system supplies |
//! | --- | --- |
//! | [`pipe`] | Non-blocking reads and writes on our end of a pipe or terminal, and its state |
//! | [`terminal`] | A pseudo-terminal, with its size and its Ctrl-C and Ctrl-D keys |
//! | [`spill`] | Opening the private file that takes a run's full output |

pub(crate) mod pipe;
pub(crate) mod spill;
pub(crate) mod terminal;
