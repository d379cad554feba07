//! `RunDriver`, which starts a run and makes sure that it is finished exactly once.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use unwedge_core::run::internal::Transcript;
use unwedge_core::run::{Capture, Supervisor};

use super::active_run::{ActiveRun, Setup};
use super::shared_output::SharedOutput;
use super::spill::SpillFile;
use super::streams::Streams;
use super::timer::Timer;
use super::{Command, Report, SpawnError};
use crate::clock::real_now;
use crate::os::stdio::CODE_PAGE;
use crate::os::tree::{Tree, TreeOptions};
use crate::runtime::Runtime;

/// Owns one run, which advances whenever the driver is polled. Dropping the driver before the run
/// has finished kills its processes. Either way, a report is published in [`Self::output`].
pub(super) struct RunDriver<R: Runtime> {
    /// The child's pid.
    id: u32,
    output: SharedOutput,
    /// `None` once the run has finished.
    run: Option<ActiveRun<R>>,
}

impl<R: Runtime> RunDriver<R> {
    /// Starts the command's program.
    pub(super) fn start(mut command: Command<R>) -> Result<Self, SpawnError> {
        let name = command.program.name().to_owned();
        let cannot_start = |cause| SpawnError::other(&name, cause);

        let mut setup = setup_for(&command);
        prepare(setup.tree_options).map_err(cannot_start)?;
        if let Some(shell) = command.shell {
            setup.shell = Some(shell.prepare(&mut command.program).map_err(cannot_start)?);
        }
        let mut streams = Streams::new(setup.output.clone(), setup.tree_options.system);
        let child_streams = streams.open(command.stdio).map_err(cannot_start)?;
        let spill_file = match command.spill_path {
            Some(path) => Some(SpillFile::open(path, command.spill_limit)?),
            None => None,
        };

        let started = real_now();
        let supervisor = Supervisor::new(started, setup.limits);
        let output_ids = streams.output_ids();
        let tree = Tree::start(
            setup.tree_options,
            supervisor.reach(),
            output_ids,
            command.program,
            child_streams,
        )?;
        tracing::debug!(pid = tree.id(), program = ?name, "started a run");

        if let Some(file) = spill_file {
            streams.reader.spill_to(file);
        }
        Ok(Self::new(ActiveRun::new(setup, started, supervisor, tree, streams)))
    }

    /// Takes charge of a child that runs already. Only the limits of `options` are used.
    #[cfg(unix)]
    pub(super) fn adopt(
        options: Command<R>,
        mut child: Box<dyn crate::runtime::ForeignChild>,
    ) -> Result<Self, SpawnError> {
        let setup = setup_for(&options);
        let mut streams = Streams::new(setup.output.clone(), setup.tree_options.system);
        // An error here is passed to the tree, which kills the child before it returns the error.
        let output_ids = match prepare(setup.tree_options) {
            Ok(()) => streams.adopt(&mut *child),
            Err(error) => Err(error),
        };

        let started = real_now();
        let supervisor = Supervisor::new(started, setup.limits);
        let name = options.program.name();
        let tree = Tree::adopt(setup.tree_options, supervisor.reach(), output_ids, child, name)?;
        Ok(Self::new(ActiveRun::new(setup, started, supervisor, tree, streams)))
    }

    fn new(run: ActiveRun<R>) -> Self {
        Self { id: run.id(), output: run.output().clone(), run: Some(run) }
    }

    /// The child's pid.
    pub(super) fn id(&self) -> u32 {
        self.id
    }

    pub(super) fn output(&self) -> &SharedOutput {
        &self.output
    }

    /// The run, unless it has finished. After changing it, the caller must poll this driver.
    pub(super) fn active_run(&mut self) -> Option<&mut ActiveRun<R>> {
        self.run.as_mut()
    }

    /// Drives the run in the current task, and cancels it if `cancel` completes first.
    pub(super) async fn drive(mut self, mut cancel: Pin<&mut impl Future>) -> Report {
        let mut is_cancelled = false;
        poll_fn(|cx| {
            // The run is polled first, so one that has just finished is not reported as cancelled.
            if self.poll(cx).is_ready() {
                return Poll::Ready(());
            }
            if !is_cancelled && cancel.as_mut().poll(cx).is_ready() {
                is_cancelled = true;
                if let Some(run) = &mut self.run {
                    run.cancel();
                }
                // The next poll sends the signal.
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
        self.output.report().await
    }

    /// Advances the run, and is ready once it has finished. Its report may follow a little later.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(run) = &mut self.run {
            ready!(run.poll(cx));
        }
        if let Some(run) = self.run.take() {
            run.finish();
        }
        Poll::Ready(())
    }
}

impl<R: Runtime> Drop for RunDriver<R> {
    fn drop(&mut self) {
        if let Some(run) = self.run.take() {
            run.abort();
        }
    }
}

fn setup_for<R: Runtime>(command: &Command<R>) -> Setup {
    let limits = command.limits_from_now();
    let tree_options = TreeOptions {
        system: command.system,
        detached: limits.detached(),
        max_memory: command.max_memory,
        jobs_end_with_host: command.jobs_end_with_host,
    };
    let capture = Capture::new(command.max_output, command.keep);
    let output =
        SharedOutput::new(Transcript::new(capture, command.form).with_code_page(CODE_PAGE));
    Setup { limits, tree_options, output, shell: None }
}

/// Starts the keeper and the timer's thread, which all runs share. Fails if this system does not
/// support the options.
fn prepare(tree_options: TreeOptions) -> io::Result<()> {
    // This starts the keeper. A small host with only one thread does that with a quick `fork`. On
    // Linux, any other runs its executable again: see `os/unix/tree/keeper/reexec.rs`. So the timer's
    // thread is started second.
    tree_options.prepare()?;
    Timer::start_thread()
}
