//! A compiled schema.
//!
//! References and patterns let a few bytes cost any time and memory, and a thread cannot be stopped.
//! So such work runs in a child, `unwedge tools validate`, under the run policy.

use std::io::{self, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use jsonschema::ValidationError;
use jsonschema::json::JsonText;
use serde_json::Value;
use tokio::sync::Semaphore;
use unwedge_cli_common::clip;
use unwedge_tokio::{Command, Outcome, Report};

use super::error::{ToolError, tool_error};
use crate::json::depth;

/// Ample for the validator to descend one level, also in a debug build.
const STACK_PER_LEVEL: usize = 8 << 10;
const CHECK_TIME: Duration = Duration::from_secs(10);
/// Short, since other tools are not listed until this is over.
const COMPILE_TIME: Duration = Duration::from_secs(1);
/// A child's memory, and what it gets on top for each byte of its input.
const CHILD_MEMORY: (u64, u64) = (96 << 20, 24);
/// Beyond this size only the first error is looked for, since all of them are gathered at once.
const MANY_ERRORS: usize = 16 << 10;

static CHILDREN: Semaphore = Semaphore::const_new(4);

#[derive(Debug)]
pub struct Validator {
    compiled: jsonschema::Validator<JsonText>,
    reach: usize,
}

impl Validator {
    pub fn new(schema: &Value) -> Result<Self, ToolError> {
        let reach = reach(schema);
        let invalid = |error| tool_error!("input_schema is invalid: {}", explain(&error, &error));
        let compile = || jsonschema::options_for().offline().build(schema).map_err(invalid);
        Ok(Self { compiled: with_stack_for(reach, compile)?, reach })
    }

    /// Names the fields that are wrong.
    pub fn check(&self, arguments: &str) -> Result<(), ToolError> {
        self.check_and_ask(arguments, || true)
    }

    /// Finding the reasons can cost far more than the verdict, so it asks whether it should.
    pub fn check_and_ask(
        &self,
        arguments: &str,
        wants_reasons: impl FnOnce() -> bool + Send,
    ) -> Result<(), ToolError> {
        with_stack_for(self.reach * (depth(arguments) + 1), || {
            let document = JsonText::parse(arguments.as_bytes());
            let document = document.map_err(|error| tool_error!("{error}"))?;
            if self.compiled.is_valid(document.root()) {
                return Ok(());
            }
            if !wants_reasons() {
                return Err(tool_error!("they do not fit input_schema"));
            }
            let errors = match arguments.len() {
                ..MANY_ERRORS => self.compiled.iter_errors(document.root()).take(8).collect(),
                _ => Vec::from_iter(self.compiled.validate(document.root()).err()),
            };
            let errors = errors.iter().map(|error| explain(error, &error.masked()));
            Err(tool_error!("{}", Vec::from_iter(errors).join("; ")))
        })
    }
}

/// Has a child compile `schema`, and tells whether that was done in time. If not, it may still be sound.
pub async fn compile_in_child(schema: &Value) -> Result<bool, ToolError> {
    let report = run_child(schema, "", COMPILE_TIME).await?;
    match cost(&report) {
        Some("time") => Ok(false),
        Some(cost) => Err(tool_error!("input_schema takes too much {cost} to compile")),
        None => verdict(&report).map(|()| true),
    }
}

pub async fn check_in_child(schema: &Value, arguments: &str) -> Result<(), ToolError> {
    let report = run_child(schema, arguments, CHECK_TIME).await?;
    match (cost(&report), report.stdout().bytes()) {
        (None, _) => verdict(&report),
        (Some(cost), []) => {
            Err(tool_error!("checking them against input_schema takes too much {cost}"))
        }
        (Some(cost), _) => Err(tool_error!(
            "they do not fit input_schema, and finding where takes too much {cost}"
        )),
    }
}

async fn run_child(schema: &Value, arguments: &str, time: Duration) -> Result<Report, ToolError> {
    let _turn = CHILDREN.acquire().await;
    let input = format!("{schema}\n{arguments}");
    let stack = 2 * STACK_PER_LEVEL * reach(schema);
    let memory = CHILD_MEMORY.0 + CHILD_MEMORY.1 * input.len() as u64 + stack as u64;
    // That link still leads to this very program after an upgrade has replaced its file.
    let program = Some(Path::new("/proc/self/exe").into()).filter(|_| cfg!(target_os = "linux"));
    let program = program.or_else(|| std::env::current_exe().ok()).unwrap_or("unwedge".into());
    let child = Command::new(program).args(["tools", "validate"]).stdin(input);
    let report = child.timeout(time).max_memory(memory).run().await;
    report.map_err(|error| tool_error!("cannot start the validator: {error}").transient())
}

/// What a child has run out of.
fn cost(report: &Report) -> Option<&'static str> {
    match report.outcome() {
        Outcome::TimedOut => Some("time"),
        Outcome::MemoryExceeded => Some("memory"),
        _ => None,
    }
}

fn verdict(report: &Report) -> Result<(), ToolError> {
    match report.stdout().text().split_once('\n') {
        _ if report.success() => Ok(()),
        Some((_, why)) if report.code() == Some(1) => Err(tool_error!("{why}")),
        _ => Err(tool_error!("the validator {report}")),
    }
}

/// The child's side, which tells whether all is well. It prints an empty line as soon as it knows of a
/// fault, and then the fault.
pub fn serve_as_child() -> io::Result<bool> {
    let input = io::read_to_string(io::stdin())?;
    let (schema, arguments) = input.split_once('\n').unwrap_or((&input, ""));
    let mut has_told = false;
    let checked =
        Validator::new(&serde_json::from_str(schema)?).and_then(|validator| match arguments {
            "" => Ok(()),
            _ => validator.check_and_ask(arguments, || {
                has_told = writeln!(io::stdout()).is_ok();
                has_told
            }),
        });
    let Err(why) = checked else { return Ok(true) };
    write!(io::stdout(), "{}{why}", if has_told { "" } else { "\n" })?;
    io::stdout().flush().map(|()| false)
}

/// The validator follows references by recursion, and an overflow would abort the process.
fn with_stack_for<T: Send>(
    levels: usize,
    work: impl FnOnce() -> Result<T, ToolError> + Send,
) -> Result<T, ToolError> {
    if levels <= 32 {
        return work();
    }
    let stack = levels.saturating_mul(STACK_PER_LEVEL).saturating_add(8 << 20);
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(stack).spawn_scoped(scope, work);
        let worker = worker.map_err(|error| {
            tool_error!("cannot check against input_schema: {error}").transient()
        })?;
        worker.join().map_err(|_| tool_error!("the validator failed on input_schema"))?
    })
}

/// The most levels that a check descends, for each level of the arguments.
fn reach(schema: &Value) -> usize {
    depth(&schema.to_string()) + reference_depths(schema, 1).iter().sum::<usize>()
}

/// The depth of each reference in a schema.
pub fn reference_depths(value: &Value, depth: usize) -> Vec<usize> {
    let below = |item| reference_depths(item, depth + 1);
    match value {
        Value::Array(items) => items.iter().flat_map(below).collect(),
        Value::Object(fields) => {
            let keys = ["$ref", "$dynamicRef", "$recursiveRef"].into_iter();
            let own = keys.filter(|key| fields.contains_key(*key)).map(|_| depth);
            own.chain(fields.values().flat_map(below)).collect()
        }
        _ => Vec::new(),
    }
}

fn explain(error: &ValidationError<'_>, words: &dyn std::fmt::Display) -> String {
    let words = clip(&words.to_string(), 300);
    match error.instance_path().as_str().strip_prefix('/') {
        Some(field) => format!("{}: {words}", clip(field, 200)),
        None => words,
    }
}
