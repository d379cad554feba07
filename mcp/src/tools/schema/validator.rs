//! Compiles a schema, and checks arguments against it, in this process and with no limit on time.
//!
//! The `jsonschema` crate follows nesting and references by recursion, and a stack overflow would
//! abort the process. So deep work runs on a thread whose stack is sized for it.

use std::thread;

use jsonschema::ValidationError;
use jsonschema::json::JsonText;
use jsonschema::paths::Location;
use serde_json::Value;
use unwedge_cli_common::clip;

use super::cost::reference_depths;
use crate::json::depth;
use crate::tools::error::{ToolError, tool_error};

/// Ample stack for one level of recursion, also in a debug build.
pub const STACK_PER_LEVEL: usize = 8 << 10;
/// This many levels take at most 256 KiB, for which the 2 MiB stack of an ordinary Rust thread has
/// room to spare.
const LEVELS_WITHOUT_THREAD: usize = 32;
/// What a thread's stack has on top of the room for the recursion: as much as a main thread usually
/// gets on Linux.
const BASE_STACK: usize = 8 << 20;

/// The crate's `iter_errors` gathers all errors before it returns one, and large arguments can have
/// very many. So from this size on, which is a guess, only the first error is looked for.
const FIRST_ERROR_ONLY_FROM: usize = 16 << 10;
/// How many errors are shown, and how many characters of each one's path and message. Together they
/// keep the explanation to about 4,000 characters.
const MAX_SHOWN_ERRORS: usize = 8;
const MAX_SHOWN_PATH: usize = 200;
const MAX_SHOWN_MESSAGE: usize = 300;

/// A compiled schema.
#[derive(Debug)]
pub struct Validator {
    compiled: jsonschema::Validator<JsonText>,
    /// The [`recursion_bound`] of the schema.
    recursion_bound: usize,
}

impl Validator {
    /// Compiles `schema`. Its references must point inside it, since nothing is fetched.
    pub fn new(schema: &Value) -> Result<Self, ToolError> {
        let recursion_bound = recursion_bound(schema);
        let compiled = with_stack_for(recursion_bound, || {
            let compiled = jsonschema::options_for().offline().build(schema);
            compiled.map_err(|error| {
                let reason = with_path(error.instance_path(), &error.to_string());
                tool_error!("input_schema is invalid: {reason}")
            })
        })?;
        Ok(Self { compiled, recursion_bound })
    }

    /// Checks `arguments`, which are JSON text. The error names the fields that are wrong.
    pub fn check(&self, arguments: &str) -> Result<(), ToolError> {
        if self.is_valid(arguments)? { Ok(()) } else { Err(self.explain_mismatch(arguments)) }
    }

    /// Whether `arguments` fit the schema. An error means that they could not be checked.
    pub(super) fn is_valid(&self, arguments: &str) -> Result<bool, ToolError> {
        with_stack_for(self.levels_for(arguments), || {
            let document = JsonText::parse(arguments.as_bytes());
            let document = document.map_err(|error| tool_error!("{error}"))?;
            Ok(self.compiled.is_valid(document.root()))
        })
    }

    /// Says what is wrong with `arguments` that are not valid. This can cost far more than
    /// [`Self::is_valid`].
    pub(super) fn explain_mismatch(&self, arguments: &str) -> ToolError {
        match with_stack_for(self.levels_for(arguments), || self.list_errors(arguments)) {
            Ok(errors) => tool_error!("{}", errors.join("; ")),
            Err(error) => error,
        }
    }

    fn list_errors(&self, arguments: &str) -> Result<Vec<String>, ToolError> {
        let document = JsonText::parse(arguments.as_bytes());
        let document = document.map_err(|error| tool_error!("{error}"))?;

        let mut errors = Vec::new();
        if arguments.len() < FIRST_ERROR_ONLY_FROM {
            errors.extend(self.compiled.iter_errors(document.root()).take(MAX_SHOWN_ERRORS));
        } else if let Err(first) = self.compiled.validate(document.root()) {
            errors.push(first);
        }
        Ok(errors.iter().map(describe_mismatch).collect())
    }

    /// The most levels of recursion in a check of `arguments`: the schema's bound for each array or
    /// object on the way down, and once more for the innermost value.
    fn levels_for(&self, arguments: &str) -> usize {
        self.recursion_bound * (depth(arguments) + 1)
    }
}

/// The most levels of recursion that `schema` can cause for each level of the arguments. At worst,
/// a check descends to each of the references in turn, and then through the whole schema.
pub fn recursion_bound(schema: &Value) -> usize {
    depth(&schema.to_string()) + reference_depths(schema).iter().sum::<usize>()
}

/// Runs `work` on a stack that has room for this many `levels` of recursion.
fn with_stack_for<T: Send>(
    levels: usize,
    work: impl FnOnce() -> Result<T, ToolError> + Send,
) -> Result<T, ToolError> {
    if levels <= LEVELS_WITHOUT_THREAD {
        return work();
    }

    let stack_size = levels.saturating_mul(STACK_PER_LEVEL).saturating_add(BASE_STACK);
    thread::scope(|scope| {
        let worker =
            thread::Builder::new().stack_size(stack_size).spawn_scoped(scope, work).map_err(
                |error| tool_error!("cannot check against input_schema: {error}").transient(),
            )?;
        match worker.join() {
            Ok(result) => result,
            Err(_panic) => Err(tool_error!("the validator failed on input_schema")),
        }
    })
}

fn describe_mismatch(error: &ValidationError<'_>) -> String {
    // The crate's `masked` message does not quote the wrong value, which may be huge.
    with_path(error.instance_path(), &error.masked().to_string())
}

/// Puts the path of the wrong field before `message`, unless the whole document is wrong.
fn with_path(location: &Location, message: &str) -> String {
    let message = clip(message, MAX_SHOWN_MESSAGE);
    match location.as_str().strip_prefix('/') {
        Some(path) => format!("{}: {message}", clip(path, MAX_SHOWN_PATH)),
        None => message,
    }
}
