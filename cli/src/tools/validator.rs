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
use unwedge_tokio::{Command, Outcome};

use super::error::{ToolError, tool_error};
use crate::shared::json::tokens;
use crate::shared::terminal::clip;

/// Ample for the validator to descend one level, also in a debug build.
const STACK_PER_LEVEL: usize = 8 << 10;
const CHILD_TIME: Duration = Duration::from_secs(10);
/// A child's memory, and what it gets on top for each byte of its input.
const CHILD_MEMORY: (u64, u64) = (96 << 20, 24);
/// Beyond this size only the first error is looked for, since all of them are gathered at once.
const MANY_ERRORS: usize = 128 << 10;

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
        self.check_and_tell(arguments, || {})
    }

    /// Calls `is_invalid` before it looks for the reasons, which can cost far more.
    fn check_and_tell(
        &self,
        arguments: &str,
        is_invalid: impl FnOnce() + Send,
    ) -> Result<(), ToolError> {
        with_stack_for(self.reach * (depth(arguments) + 1), || {
            let document = JsonText::parse(arguments.as_bytes());
            let document = document.map_err(|error| tool_error!("{error}"))?;
            if self.compiled.is_valid(document.root()) {
                return Ok(());
            }
            is_invalid();
            let errors = match arguments.len() {
                ..MANY_ERRORS => self.compiled.iter_errors(document.root()).take(8).collect(),
                _ => Vec::from_iter(self.compiled.validate(document.root()).err()),
            };
            let errors = errors.iter().map(|error| explain(error, &error.masked()));
            Err(ToolError(Vec::from_iter(errors).join("; ")))
        })
    }
}

/// Has a child compile `schema`, and check the `arguments` if there are any.
pub async fn check_in_child(schema: &Value, arguments: Option<&str>) -> Result<(), ToolError> {
    let _turn = CHILDREN.acquire().await;
    let input = format!("{schema}\n{}", arguments.unwrap_or_default());
    let stack = 2 * STACK_PER_LEVEL * reach(schema);
    let memory = CHILD_MEMORY.0 + CHILD_MEMORY.1 * input.len() as u64 + stack as u64;
    // That link still leads to this very program after an upgrade has replaced its file.
    let program = Some(Path::new("/proc/self/exe").into()).filter(|_| cfg!(target_os = "linux"));
    let program = program.or_else(|| std::env::current_exe().ok()).unwrap_or("unwedge".into());
    let child = Command::new(program).args(["tools", "validate"]).stdin(input);
    let report = child.timeout(CHILD_TIME).max_memory(memory).run().await;
    let report = report.map_err(|error| tool_error!("cannot start the validator: {error}"))?;
    let cost = match report.outcome() {
        Outcome::TimedOut => "time",
        Outcome::MemoryExceeded => "memory",
        _ => "",
    };
    match (report.stdout().text().split_once('\n'), arguments) {
        _ if report.success() => Ok(()),
        (Some((_, why)), _) if report.code() == Some(1) => Err(ToolError(why.into())),
        _ if cost.is_empty() => Err(tool_error!("the validator {report}")),
        (_, None) => Err(tool_error!("input_schema takes too much {cost} to compile")),
        (None, _) => Err(tool_error!("checking them against input_schema takes too much {cost}")),
        (Some(_), _) => Err(tool_error!(
            "they do not fit input_schema, and finding where takes too much {cost}"
        )),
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
            _ => validator.check_and_tell(arguments, || has_told = writeln!(io::stdout()).is_ok()),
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
        let worker =
            worker.map_err(|error| tool_error!("cannot check against input_schema: {error}"))?;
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

pub fn depth(json: &str) -> usize {
    let levels = tokens(json).scan(0_usize, |level, token| {
        match token {
            "[" | "{" => *level += 1,
            "]" | "}" => *level = level.saturating_sub(1),
            _ => {}
        }
        Some(*level)
    });
    levels.max().unwrap_or(0)
}
