//! Starting a run's child, with the run's mark, its streams and a process group of its own.
//!
//! There are two ways. On Linux, [`sys::Spawn`] starts the child without a `fork`, which would be slow
//! in a large host. Otherwise std starts it, which is so in these cases:
//!
//! - The system is not Linux.
//! - The child *stands in* for the host: it gets the host's own streams, as under `unwedge lock`.
//! - The command is *opaque*: it may have settings that only std can read, such as a `pre_exec` hook.
//! - The caller has supplied the stdin, whose descriptor only std can get at.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::Pid;

use super::{Child, Mark, Program, System, SystemKind, lookup, without_reaping_orphans};
use crate::os::sys::{self, SoftLimit, Spawned};
use crate::os::tree::ChildStreams;
use crate::process::SpawnError;
use crate::process::environment::Vars;

/// What a child gets besides its command, in either way of starting it.
struct ChildSetup {
    streams: ChildStreams,
    vars: Vars,
    /// The resource limit that carries the run's mark.
    mark_limit: Option<SoftLimit>,
    /// The open file that carries the mark, on a system that has no such limit.
    mark_tag: Option<OwnedFd>,
    /// Whether the host has a controlling terminal. If so, the child needs a Unix session of its own,
    /// so that it cannot prompt on that terminal.
    host_has_terminal: bool,
}

impl Program {
    /// Starts the program with the run's mark, and closes the host's copies of the child's streams.
    ///
    /// The child leads a new process group. Only one that [stands in](Self::inherits_stdio) for the
    /// host may stay in the host's group: see [`Self::set_isolation`].
    pub(crate) fn launch(
        mut self,
        streams: ChildStreams,
        mark: Mark,
        system: SystemKind,
    ) -> Result<Child, SpawnError> {
        let system = system.get();
        self.set_stdin_variable(&streams.stdin)
            .map_err(|cause| self.explain_failure(cause, None))?;

        let mark_limit = system.limit_for(mark);
        let mut vars = self.environment.vars(&self.command, streams.is_terminal);
        self.environment.add_mark(&mut vars, mark, mark_limit.is_some());
        let file = lookup::find_file(&self, &vars);
        let host_has_terminal = sys::open_terminal().is_ok();
        let mark_tag = system.tag_for(mark);
        let setup = ChildSetup { streams, vars, mark_limit, mark_tag, host_has_terminal };

        let child = without_reaping_orphans(|| {
            let spawned = if self.is_opaque {
                // std looks for the program itself, so `file` serves only to explain a failure.
                self.spawn_with_std(setup, system)?
            } else {
                self.spawn_file(file.as_deref().ok_or(Errno::NOENT)?, setup, system)?
            };
            Ok(Child::new(spawned, system))
        });
        child.map_err(|cause| self.explain_failure(cause, file.as_deref()))
    }

    /// Starts the file that was found for the program, in the quickest way that can do so.
    fn spawn_file(
        &mut self,
        file: &Path,
        setup: ChildSetup,
        system: &dyn System,
    ) -> io::Result<Spawned> {
        #[cfg(target_os = "linux")]
        if !self.inherits_stdio
            && setup.mark_tag.is_none()
            && let crate::os::tree::Stdin::Descriptor(stdin) = &setup.streams.stdin
        {
            return self.spawn_without_fork(file, stdin, &setup, system);
        }

        self.replace_file(file);
        let name = self.name().to_owned();
        self.command.arg0(name);
        self.spawn_with_std(setup, system)
    }

    #[cfg(target_os = "linux")]
    fn spawn_without_fork(
        &self,
        file: &Path,
        stdin: &OwnedFd,
        setup: &ChildSetup,
        system: &dyn System,
    ) -> io::Result<Spawned> {
        use std::os::fd::AsFd;

        let mut args = vec![self.name().as_os_str()];
        args.extend(self.command.get_args());

        let isolation = if setup.streams.is_terminal {
            sys::Isolation::SessionWithTerminal
        } else if setup.host_has_terminal {
            sys::Isolation::Session
        } else {
            sys::Isolation::Group
        };
        let [stdout, stderr] = &setup.streams.outputs;
        let spawn = sys::Spawn {
            file,
            args,
            vars: self.all_vars(&setup.vars),
            folder: self.command.get_current_dir(),
            streams: [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()],
            isolation,
            limit: setup.mark_limit,
            wants_pidfd: system.has_pidfds(),
        };
        spawn.start()
    }

    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    fn spawn_with_std(&mut self, setup: ChildSetup, system: &dyn System) -> io::Result<Spawned> {
        self.set_isolation(&setup);
        self.set_vars(setup.vars);
        // A child that stands in for the host keeps the host's streams, and goes on ignoring the
        // signals that the host was started to ignore.
        if !self.inherits_stdio {
            sys::reset_signals(&mut self.command);
            self.set_streams(setup.streams);
        }
        if let Some(limit) = setup.mark_limit {
            sys::set_limit_in_child(&mut self.command, limit);
        }
        if let Some(tag) = setup.mark_tag {
            sys::pass_on(&mut self.command, tag);
        }

        // If the host ignores SIGCHLD, the kernel reaps a quick child before we can open its pidfd. So
        // the child opens that itself, and sends it to us.
        #[cfg(target_os = "linux")]
        if system.has_pidfds() && sys::is_ignored(rustix::process::Signal::CHILD) {
            let receiver = sys::PidfdReceiver::install(&mut self.command)?;
            let child = self.command.spawn()?;
            return Ok(Spawned { pid: Pid::from_child(&child), pidfd: receiver.receive() });
        }

        let child = sys::between_spawns(|| self.command.spawn())?;
        Ok(Spawned { pid: Pid::from_child(&child), pidfd: None })
    }

    /// Chooses the process group and the Unix session in which std starts the child.
    fn set_isolation(&mut self, setup: &ChildSetup) {
        if setup.streams.is_terminal {
            sys::take_terminal(&mut self.command);
            return;
        }

        // `process_group` is the quickest way, as it needs no hook. But it is wrong in two cases:
        //
        // - The host has a terminal. The child would keep that terminal as a background job, and be
        //   stopped as soon as it read from it.
        // - The command is opaque. It may have a hook that calls `setsid`, which fails in a process
        //   that already leads a group.
        if setup.host_has_terminal || self.is_opaque {
            // The child gets a new Unix session instead. But a child that stands in for the host is to
            // share the host's Unix session, with or without a terminal. Neither way suits it then, so
            // it stays in the host's group.
            if !self.inherits_stdio {
                sys::isolate(&mut self.command);
            }
        } else {
            self.command.process_group(0);
        }
    }
}
