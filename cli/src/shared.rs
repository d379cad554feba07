//! The paths under which `commands/guard.rs` imports the other modules.

pub use crate::output::stderr as log;
pub(crate) use crate::{exit, flags};

pub mod signals {
    pub struct StopSignals(unwedge_cli_common::signals::StopSignals);

    impl StopSignals {
        pub fn listen() -> std::io::Result<Self> {
            unwedge_cli_common::signals::StopSignals::listen().map(Self)
        }

        pub async fn next(&mut self) -> u8 {
            crate::exit::of_signal(self.0.recv().await)
        }
    }
}
