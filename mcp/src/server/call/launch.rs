//! Starts a tool's handler. Each step can block on a disk, down to the `exec`.

use std::io::{self, Write};

use tempfile::{NamedTempFile, TempPath};
use unwedge_tokio::{Command, Running};

use crate::spills::{MAX_FILE, Spills};
use crate::tools::{Arguments, Definition, Handler, Shield, Stdin};

/// A handler's files, which are deleted when they are dropped.
#[derive(Debug)]
pub struct Files {
    input: Option<NamedTempFile>,
    pub spill: Option<TempPath>,
}

impl Files {
    pub fn is_any(&self) -> bool {
        self.input.is_some() || self.spill.is_some()
    }
}

/// `configure` sets the limits and the variables, or says that it is too late.
pub fn launch(
    tool: &Definition,
    arguments: &Arguments,
    spills: &Spills,
    wants_a_spill: bool,
    configure: impl FnOnce(Command) -> Result<Command, String>,
) -> Result<(Running, Files), String> {
    let command = tool.handler.command().map_err(|error| format!("{}: {error}", tool.name))?;
    let input = arguments.text();
    let file =
        ("TOOL_INPUT=".len() + input.len() >= Handler::MAX_WORD).then(|| save(input)).transpose();
    let file =
        file.map_err(|error| format!("cannot write the arguments to a temporary file: {error}"))?;
    // Without a file, the result says so if it has to cut.
    let spill = if wants_a_spill { spills.create().ok() } else { None };
    let mut command = configure(command)?.env_remove("TOOL_INPUT").env_remove("TOOL_INPUT_FILE");
    command = match &file {
        Some(file) => command.env("TOOL_INPUT_FILE", file.path()),
        None => command.env("TOOL_INPUT", input),
    };
    if tool.stdin.is_none() {
        match Shield::new(spills) {
            Ok(Some(shield)) => command = shield.apply(command),
            Ok(None) => {}
            // Most tools run none of them, and must not fail for that.
            Err(error) => tracing::warn!("rg, ag or ack may search a tool's arguments: {error}"),
        }
    }
    if tool.stdin != Some(Stdin::None) {
        command = command.stdin(input);
    }
    if let Some(spill) = &spill {
        command = command.spill(spill.to_path_buf()).spill_limit(MAX_FILE);
    }
    let running = command.spawn().map_err(|error| format!("{}: {error}", tool.name))?;
    running.close_stdin();
    Ok((running, Files { input: file, spill }))
}

fn save(input: &str) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("unwedge-input-").suffix(".json").tempfile()?;
    file.write_all(input.as_bytes())?;
    Ok(file)
}
