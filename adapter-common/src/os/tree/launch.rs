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
use std::process::{Command, Stdio};

use rustix::io::Errno;
use rustix::process::Pid;

use super::{Mark, Program, System};
use crate::os::sys::{self, SoftLimit, Spawned};
use crate::process::SpawnError;
use crate::process::environment::{Inherit, Vars};

/// The child's ends of its standard streams.
pub(crate) struct ChildStreams {
    pub(crate) stdin: Stdin,
    /// Its stdout and its stderr.
    pub(crate) outputs: [OwnedFd; 2],
    /// Whether the outputs are a terminal, which is to be the child's controlling terminal.
    pub(crate) is_terminal: bool,
}

/// The child's stdin.
pub(crate) enum Stdin {
    /// A descriptor that the run has opened.
    Descriptor(OwnedFd),
    /// What the caller has supplied. Only std can get at its descriptor.
    Supplied(Stdio),
}

/// What a child gets besides its command, in either way of starting it.
struct ChildSetup {
    streams: ChildStreams,
    vars: Vars,
    /// The resource limit that carries the run's mark.
    mark_limit: Option<SoftLimit>,
    /// Whether the host has a controlling terminal. If so, the child needs a Unix session of its own,
    /// so that it cannot prompt on that terminal.
    host_has_terminal: bool,
}

impl Program {
    /// Starts the program with the run's mark, and closes the host's copies of the child's streams.
    ///
    /// The child leads a new process group. Only one that [stands in](Self::inherits_stdio) for the
    /// host may stay in the host's group: see [`Self::set_isolation`].
    pub(super) fn launch(
        mut self,
        streams: ChildStreams,
        mark: Mark,
        system: &'static dyn System,
    ) -> Result<Spawned, SpawnError> {
        self.set_stdin_variable(&streams.stdin)
            .map_err(|cause| self.explain_failure(cause, None))?;

        let mark_limit = system.limit_for(mark);
        let mut vars = self.environment.vars(&self.command, streams.is_terminal);
        self.environment.add_mark(&mut vars, mark, mark_limit.is_some());
        let file = self.find_file(&vars);
        let host_has_terminal = sys::open_terminal().is_ok();
        let setup = ChildSetup { streams, vars, mark_limit, host_has_terminal };

        let spawned = if self.is_opaque {
            // std looks for the program itself, so `file` serves only to explain a failure.
            self.spawn_with_std(setup, system)
        } else if let Some(file) = &file {
            self.spawn_file(file, setup, system)
        } else {
            Err(Errno::NOENT.into())
        };
        spawned.map_err(|cause| self.explain_failure(cause, file.as_deref()))
    }

    /// Sets [`Self::stdin_variable`], if there is one. A stdin that the caller has supplied has no
    /// descriptor that we can examine, so the variable then stays unset.
    fn set_stdin_variable(&mut self, stdin: &Stdin) -> io::Result<()> {
        if let Some(variable) = self.stdin_variable
            && let Stdin::Descriptor(stdin) = stdin
        {
            let inode = rustix::fs::fstat(stdin)?.st_ino;
            self.command.env(variable, inode.to_string());
        }
        Ok(())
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
            && let Stdin::Descriptor(stdin) = &setup.streams.stdin
        {
            return self.spawn_without_fork(file, stdin, &setup, system);
        }

        // std is given the very file, so that both ways run the same program.
        let mut command = Command::new(file);
        command.arg0(self.name()).args(self.command.get_args());
        if let Some(folder) = self.command.get_current_dir() {
            command.current_dir(folder);
        }
        self.command = command;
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

        let mut vars = Vec::new();
        if self.environment.inherit == Inherit::All {
            vars.extend(std::env::vars_os().filter(|(name, _)| !setup.vars.contains_key(name)));
        }
        for (name, value) in &setup.vars {
            if let Some(value) = value {
                vars.push((name.clone(), value.clone()));
            }
        }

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
            vars,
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

        // If the host ignores SIGCHLD, the kernel reaps a quick child before we can open its pidfd. So
        // the child opens that itself, and sends it to us.
        #[cfg(target_os = "linux")]
        if system.has_pidfds() && sys::is_ignored(rustix::process::Signal::CHILD) {
            let receiver = sys::PidfdReceiver::install(&mut self.command)?;
            let child = self.command.spawn()?;
            return Ok(Spawned { pid: Pid::from_child(&child), pidfd: receiver.receive() });
        }

        let child = self.command.spawn()?;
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

    fn set_vars(&mut self, vars: Vars) {
        if self.environment.inherit != Inherit::All {
            self.command.env_clear();
        }
        for (name, value) in vars {
            match value {
                Some(value) => self.command.env(name, value),
                None => self.command.env_remove(name),
            };
        }
    }

    fn set_streams(&mut self, streams: ChildStreams) {
        let stdin = match streams.stdin {
            Stdin::Descriptor(descriptor) => Stdio::from(descriptor),
            Stdin::Supplied(stdio) => stdio,
        };
        let [stdout, stderr] = streams.outputs;
        self.command.stdin(stdin).stdout(stdout).stderr(stderr);
    }
}
