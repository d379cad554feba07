//! Starting a run's child, with the run's mark, its streams and a process group of its own.
//!
//! There are two ways. On Linux, [`sys::Spawn`] starts the child without a `fork`, which would be slow
//! in a large host. Otherwise std starts it: on other systems, and whenever the command has settings
//! that only std can read.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::io::Errno;
use rustix::process::Pid;

pub(crate) use super::Program;
use super::{Mark, System};
use crate::os::sys::{self, SoftLimit, Spawned};
use crate::process::SpawnError;
use crate::process::environment::{Inherit, Vars};

/// The child's ends of its standard streams.
pub(crate) struct ChildStreams {
    pub(crate) stdin: super::Stdin,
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
    ends: ChildStreams,
    vars: Vars,
    /// The resource limit that carries the run's mark.
    mark_limit: Option<SoftLimit>,
    /// Whether the host has a controlling terminal. If so, the child needs a session of its own, so
    /// that it cannot prompt on that terminal.
    host_has_terminal: bool,
}

impl Program {
    /// Starts the program with the run's mark, and closes the host's copies of the child's streams.
    ///
    /// The child leads a new process group, unless it is attached to the host's terminal.
    pub(super) fn launch(
        mut self,
        ends: ChildStreams,
        mark: Mark,
        system: &'static dyn System,
    ) -> Result<Spawned, SpawnError> {
        self.set_stdin_variable(&ends.stdin).map_err(|cause| self.explain_failure(cause, None))?;

        let mark_limit = system.limit_for(mark);
        let mut vars = self.environment.vars(&self.command, ends.is_terminal);
        self.environment.add_mark(&mut vars, mark, mark_limit.is_some());
        let file = self.find_file(&vars);
        let host_has_terminal = sys::open_terminal().is_ok();
        let setup = ChildSetup { ends, vars, mark_limit, host_has_terminal };

        let spawned = if self.is_opaque {
            self.spawn_with_std(setup, system)
        } else if let Some(file) = &file {
            self.spawn_file(file, setup, system)
        } else {
            Err(Errno::NOENT.into())
        };
        spawned.map_err(|cause| self.explain_failure(cause, file.as_deref()))
    }

    /// Tells the child the inode of its stdin, if the caller has asked for that.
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
        if !self.attached
            && let Stdin::Descriptor(stdin) = &setup.ends.stdin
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

        let isolation = if setup.ends.is_terminal {
            sys::Isolation::SessionWithTerminal
        } else if setup.host_has_terminal {
            sys::Isolation::Session
        } else {
            sys::Isolation::Group
        };
        let [stdout, stderr] = &setup.ends.outputs;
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
        // An attached child stands in for the host. So it keeps the host's streams, and goes on
        // ignoring the signals that the host was started to ignore.
        if !self.attached {
            sys::reset_signals(&mut self.command);
            self.set_streams(setup.ends);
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

    /// Chooses the process group and the session in which std starts the child.
    fn set_isolation(&mut self, setup: &ChildSetup) {
        if setup.ends.is_terminal {
            sys::take_terminal(&mut self.command);
            return;
        }

        // An opaque command may have a hook that calls `setsid`, which fails in the leader of a group.
        let plain_group_will_do = !setup.host_has_terminal && !self.is_opaque;
        if plain_group_will_do {
            self.command.process_group(0);
        } else if self.attached {
            // The child stays in the host's group, as no other group may read the host's terminal.
        } else {
            sys::isolate(&mut self.command);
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

    fn set_streams(&mut self, ends: ChildStreams) {
        let stdin = match ends.stdin {
            Stdin::Descriptor(descriptor) => Stdio::from(descriptor),
            Stdin::Supplied(stdio) => stdio,
        };
        let [stdout, stderr] = ends.outputs;
        self.command.stdin(stdin).stdout(stdout).stderr(stderr);
    }
}
