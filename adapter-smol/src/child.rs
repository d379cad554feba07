//! The `ForeignChild` trait, implemented on `async_process`.

use std::io;
use std::os::fd::OwnedFd;
use std::process::ExitStatus;

use unwedge_adapter::internal::{ForeignChild, OutputPipes};

/// Puts a child that you have spawned under the run policy, in place of `wait_with_output`.
///
/// The result takes the same limits as a [`Command`](crate::Command), and gives the report when it is
/// awaited. [`Adopted`](crate::Adopted) lists the guarantees that are weaker for such a child.
///
/// ```
/// # use std::{process::Stdio, time::Duration};
/// # smol::block_on(async {
/// let mut command = async_process::Command::new("sh");
/// let child = command.args(["-c", "echo hi; sleep 60"]).stdout(Stdio::piped()).spawn()?;
/// let report = unwedge_smol::adopt(child).timeout(Duration::from_secs(1)).await?;
/// assert_eq!(report.to_string(), "timed out after 1s");
/// assert_eq!(report.stdout().text(), "hi\n");
/// # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
pub fn adopt(child: async_process::Child) -> unwedge_adapter::Adopted<crate::runtime::Smol> {
    unwedge_adapter::Adopted::new(Child(child))
}

struct Child(async_process::Child);

impl ForeignChild for Child {
    fn id(&mut self) -> Option<u32> {
        // `async_process` goes on giving the pid after it has reaped the child. An error means that
        // something else has reaped it, so its pid is no longer safe to use either.
        let is_running = matches!(self.0.try_status(), Ok(None));
        if is_running { Some(self.0.id()) } else { None }
    }

    fn take_outputs(&mut self) -> io::Result<OutputPipes> {
        self.0.stdin = None;
        let stdout = self.0.stdout.take().map(OwnedFd::try_from).transpose()?;
        let stderr = self.0.stderr.take().map(OwnedFd::try_from).transpose()?;
        Ok(OutputPipes { stdout, stderr })
    }

    fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.0.try_status()
    }
}
