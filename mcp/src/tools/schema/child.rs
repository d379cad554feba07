//! Compiles a costly schema, or checks arguments against one, in a child process with limits on
//! time and memory.
//!
//! The child is this program again, as `unwedge tools validate`.
//!
//! - Its stdin has the schema on the first line, and then the arguments. With no arguments, it only
//!   compiles the schema.
//! - If all is well, it prints nothing, and exits with 0.
//! - Otherwise it prints an empty line as soon as it knows that, then the reason, and exits with 1.
//!   So if the child reaches a limit after that line, the arguments are known to be invalid.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Semaphore;
use unwedge_tokio::{Command, Outcome, Report};

use super::validator::{STACK_PER_LEVEL, Validator, recursion_bound};
use crate::tools::error::{ToolError, tool_error};

/// A generous guess, which still leaves a tool most of its default timeout.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// This is short, since the scan of the tools folder waits for the child, and no tool is listed
/// until the scan is over.
const COMPILE_TIMEOUT: Duration = Duration::from_secs(1);
/// A child's memory limit is the sum of these two, and of the stack that its schema needs. Both are
/// estimates: for the program with a compiled schema, and for the parsed input.
const BASE_MEMORY: u64 = 96 << 20;
const MEMORY_PER_INPUT_BYTE: u64 = 24;

/// Limits how many child processes run at once, and so their total memory. Four is a guess.
static TURNS: Semaphore = Semaphore::const_new(4);

/// How compiling a schema has ended, if it has found no fault.
#[derive(Debug)]
pub enum Compiled {
    InTime,
    /// The schema may still be sound.
    TimedOut,
}

/// Has a child compile `schema`.
pub async fn compile(schema: &Value) -> Result<Compiled, ToolError> {
    let report = run_child(schema, "", COMPILE_TIMEOUT).await?;
    match report.outcome() {
        Outcome::TimedOut => Ok(Compiled::TimedOut),
        Outcome::MemoryExceeded => {
            Err(tool_error!("input_schema takes too much memory to compile"))
        }
        _ if report.success() => Ok(Compiled::InTime),
        _ => Err(reason_for_failure(&report)),
    }
}

/// Has a child check `arguments` against `schema`.
pub async fn check(schema: &Value, arguments: &str) -> Result<(), ToolError> {
    let report = run_child(schema, arguments, CHECK_TIMEOUT).await?;
    let exhausted = match report.outcome() {
        Outcome::TimedOut => "time",
        Outcome::MemoryExceeded => "memory",
        _ if report.success() => return Ok(()),
        _ => return Err(reason_for_failure(&report)),
    };

    // The child has reached a limit. If it had printed its empty line by then (see
    // `print_failure`), it had found a mismatch, and was only working out the reason. In these
    // errors, "they" are the arguments: the caller puts "Invalid arguments for TOOL: " in front.
    let are_known_invalid = report.stdout().total() > 0;
    if are_known_invalid {
        Err(tool_error!(
            "they do not fit input_schema, and finding where takes too much {exhausted}"
        ))
    } else {
        Err(tool_error!("checking them against input_schema takes too much {exhausted}"))
    }
}

async fn run_child(
    schema: &Value,
    arguments: &str,
    timeout: Duration,
) -> Result<Report, ToolError> {
    let _turn = TURNS.acquire().await.expect("the semaphore is never closed");
    let input = format!("{schema}\n{arguments}");
    // `Validator::levels_for` multiplies the schema's bound by the depth of the arguments plus one,
    // which makes 2 for an object with nothing nested in it. Deeper arguments need more stack,
    // which comes out of the rest of the memory limit.
    let stack = 2 * STACK_PER_LEVEL * recursion_bound(schema);
    let max_memory = BASE_MEMORY + MEMORY_PER_INPUT_BYTE * input.len() as u64 + stack as u64;

    let command = Command::new(own_program())
        .args(["tools", "validate"])
        .stdin(input)
        .timeout(timeout)
        .max_memory(max_memory);
    let report = command.run().await;
    report.map_err(|error| tool_error!("cannot start the validator: {error}").transient())
}

fn own_program() -> PathBuf {
    if cfg!(target_os = "linux") {
        // This link still leads to this very program after an upgrade has replaced its file.
        return "/proc/self/exe".into();
    }
    // If the system cannot tell the path, the program is looked up in `PATH`.
    std::env::current_exe().unwrap_or_else(|_| "unwedge".into())
}

/// The reason that a failed child has printed, or else how it has ended.
fn reason_for_failure(report: &Report) -> ToolError {
    match report.stdout().text().split_once('\n') {
        Some((_empty_line, reason)) if report.code() == Some(1) => tool_error!("{reason}"),
        _ => tool_error!("the validator {report}"),
    }
}

/// Does the work of `unwedge tools validate`: reads a schema and arguments from stdin, and prints
/// what is wrong with them. Returns whether all is well.
pub fn validate_stdin() -> io::Result<bool> {
    let input = io::read_to_string(io::stdin())?;
    let (schema, arguments) = input.split_once('\n').unwrap_or((&input, ""));

    let validator = match Validator::new(&serde_json::from_str(schema)?) {
        Ok(validator) => validator,
        Err(error) => {
            print_failure(|| error)?;
            return Ok(false);
        }
    };
    if arguments.is_empty() {
        return Ok(true);
    }

    match validator.is_valid(arguments) {
        Ok(true) => return Ok(true),
        Ok(false) => print_failure(|| validator.explain_mismatch(arguments))?,
        Err(error) => print_failure(|| error)?,
    }
    Ok(false)
}

/// Prints the empty line, and only then works out the reason, which may exceed the child's limits.
fn print_failure(find_reason: impl FnOnce() -> ToolError) -> io::Result<()> {
    let mut stdout = io::stdout();
    writeln!(stdout)?;
    stdout.flush()?;

    write!(stdout, "{}", find_reason())?;
    stdout.flush()
}
