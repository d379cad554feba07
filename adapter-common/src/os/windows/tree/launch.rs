//! Starting a run's child inside its job.
//!
//! There are two ways. [`sys::Spawn`] has the system create the child in the job. Otherwise std creates it
//! suspended, and it is put in the job before it has run at all. That is so in these cases:
//!
//! - It is a batch file. std knows how to keep its arguments from being read as commands.
//! - The child *stands in* for the host: it gets the host's own streams and handles, as under `unwedge lock`.
//! - The command is *opaque*, or the caller has supplied the stdin. Only std can read those.

use std::fs::File;
use std::io;
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::path::Path;
use std::process::Command;

use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, CREATE_SUSPENDED,
    DETACHED_PROCESS,
};

use super::job::{Job, KILLED};
use super::lookup::{self, is_batch_file, system_folder};
use super::{Child, SystemKind, keeper};
use crate::os::sys::{self, Process, console};
use crate::os::tree::{ChildStreams, Mark, Program, Stdin};
use crate::process::SpawnError;
use crate::process::environment::{Inherit, Vars};

impl Program {
    /// Starts the program in the job of the run with this mark.
    pub(crate) fn launch(
        mut self,
        streams: ChildStreams,
        mark: Mark,
        _system: SystemKind,
    ) -> Result<Child, SpawnError> {
        let job = keeper::job_of(mark).expect("a run is registered before it starts");
        self.set_stdin_variable(&streams.stdin)
            .map_err(|cause| self.explain_failure(cause, None))?;
        let vars = self.environment.vars(&self.command, streams.is_terminal);
        let file = lookup::find_file(&self, &vars);

        // In a group of its own, the child is spared the user's Ctrl-C, and can be sent Ctrl-Break.
        let leads_group = !self.inherits_stdio;
        let mut flags = if leads_group { CREATE_NEW_PROCESS_GROUP } else { 0 };
        if console::pids().is_empty() {
            // The child would otherwise open a window.
            flags |= CREATE_NO_WINDOW;
        }

        let process = self
            .spawn(file.as_deref(), streams, vars, &job, flags)
            .map_err(|cause| self.explain_failure(cause, file.as_deref()))?;
        if leads_group && let Ok(leader) = Process::open(process.pid()) {
            job.set_leader(leader);
        }
        Ok(Child::new(process, job))
    }

    fn spawn(
        &mut self,
        file: Option<&Path>,
        streams: ChildStreams,
        vars: Vars,
        job: &Job,
        flags: u32,
    ) -> io::Result<Process> {
        // For an opaque command, std looks for the program itself.
        if !self.is_opaque {
            let file = file.ok_or(io::ErrorKind::NotFound)?;
            if !self.inherits_stdio
                && !is_batch_file(file)
                && let Stdin::Descriptor(stdin) = &streams.stdin
            {
                let [stdout, stderr] = &streams.outputs;
                return self.spawn_file(file, [stdin, stdout, stderr], &vars, Some(job), flags);
            }
            self.replace_file(file);
        }

        self.set_vars(vars);
        if !self.inherits_stdio {
            self.set_streams(streams);
        }
        let process = sys::spawn_with_std(&mut self.command, flags | CREATE_SUSPENDED)?;
        if let Err(error) = job.object.add(&process).and_then(|()| process.resume()) {
            process.terminate(KILLED)?;
            return Err(error);
        }
        Ok(process)
    }

    fn spawn_file(
        &self,
        file: &Path,
        streams: [&OwnedHandle; 3],
        vars: &Vars,
        job: Option<&Job>,
        flags: u32,
    ) -> io::Result<Process> {
        let spawn = sys::Spawn {
            file,
            args: self.command.get_args().collect(),
            vars: self.all_vars(vars),
            folder: self.command.get_current_dir(),
            streams: streams.map(AsHandle::as_handle),
            job: job.map(|job| &job.object),
            flags,
        };
        spawn.start()
    }
}

/// Starts a process that has no console, and none of our handles but these streams. It leaves our job, if we
/// are in one that allows that.
pub(crate) fn spawn_detached(
    mut command: Command,
    stdin: Option<OwnedHandle>,
    stderr: Option<OwnedHandle>,
) -> io::Result<()> {
    // In our working folder, it would keep that from being deleted.
    command.current_dir(system_folder());
    let mut program = Program::prepared(command);
    program.environment.inherit = Inherit::All;
    let vars = program.environment.vars(&program.command, false);
    let file = lookup::find_file(&program, &vars).ok_or(io::ErrorKind::NotFound)?;
    if is_batch_file(&file) {
        let message = "a batch file cannot be detached; name the program that it starts";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }

    let nothing = OwnedHandle::from(File::options().read(true).write(true).open("NUL")?);
    let streams = [stdin.as_ref(), None, stderr.as_ref()].map(|stream| stream.unwrap_or(&nothing));
    let spawn = |flags| program.spawn_file(&file, streams, &vars, None, DETACHED_PROCESS | flags);
    match spawn(CREATE_BREAKAWAY_FROM_JOB) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => spawn(0)?,
        result => result?,
    };
    Ok(())
}
