//! A tool's input schema: parsed, made safe for MCP clients, and used to check arguments.
//!
//! Checking JSON against a schema can take any amount of time and memory, and a thread that is
//! doing so cannot be stopped. So the server checks arguments itself only if that is sure to be
//! cheap, and leaves all other checks to a child process with limits.
//!
//! | Module | Does |
//! | --- | --- |
//! | [`short_form`] | Expands `{"path": "string"}` into a JSON Schema |
//! | [`misplaced`] | Finds a tool's setting that has slipped into its schema |
//! | [`cost`] | Estimates how costly a schema is |
//! | [`validator`] | Compiles a schema and checks arguments, in this process |
//! | [`child`] | Does the same in a child process |

mod child;
mod cost;
mod misplaced;
mod short_form;
mod validator;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;
use tokio::runtime::Handle;
use unwedge_cli_common::clip;
use unwedge_protocol::frame::encode;

use self::child::Compiled;
pub use self::child::validate_stdin;
pub use self::validator::Validator;
use super::MAX_SHOWN_KEY;
use super::arguments::Arguments;
use super::error::{ToolError, tool_error};
use crate::json::{Object, depth, members};

/// The most levels of nesting in a tool. It bounds the recursion over a schema, and is a generous
/// guess.
const MAX_DEPTH: usize = 64;
/// Each reference adds to the stack that a check needs (see `validator::recursion_bound`), so their
/// number is limited. The limit is a generous guess.
const MAX_REFERENCES: usize = 1000;

/// The *work* of a check is the schema's bytes times the arguments' bytes. Up to this much, the
/// server itself finds out whether the arguments are valid. No other request is served meanwhile,
/// so this and the next two limits are cautious guesses at what takes no noticeable time.
const MAX_WORK_TO_VALIDATE: usize = 4 << 20;
/// Saying what is wrong with invalid arguments costs far more, since each of the validator's errors
/// holds a copy of the path to the wrong field. The server does that itself only up to this much
/// work, and this size of the arguments.
const MAX_WORK_TO_EXPLAIN: usize = 256 << 10;
const MAX_BYTES_TO_EXPLAIN: usize = 2 << 10;

/// A JSON Schema for an object, in a form that MCP clients accept.
#[derive(Debug)]
pub struct Schema {
    json: Arc<Object>,
    /// The bytes of its JSON text.
    size: usize,
    checker: Checker,
}

/// How arguments are checked against a schema.
#[derive(Debug)]
enum Checker {
    /// The schema constrains only which arguments there are, and their types. The server checks
    /// arguments of any size itself.
    Flat(Validator),
    /// The cost of a check is bounded by its work. The server checks small arguments itself.
    Bounded(Validator),
    /// The cost of a check has no bound, so a child makes each one.
    Unbounded,
    /// As `Unbounded`, but a child has not even compiled the schema in time. Only a tool call will
    /// tell whether the schema is sound.
    SlowToCompile,
}

impl Schema {
    /// Parses the `input_schema` of a tool: a JSON Schema or the short form, or either as JSON in a
    /// string. `None` stands for no arguments.
    ///
    /// This blocks while a child compiles a costly schema, so it must not run on the runtime's
    /// thread.
    pub fn parse(given: Option<&Value>) -> Result<Self, ToolError> {
        let given = match given {
            Some(Value::String(text)) => serde_json::from_str(text)
                .map_err(|error| tool_error!("input_schema holds invalid JSON: {error}"))?,
            Some(value) => value.clone(),
            None => Value::Null,
        };
        check_depth(&given)?;
        misplaced::check_for_settings(&given)?;

        let schema = match given {
            Value::Object(_) if is_full_form(&given) => given,
            Value::Object(arguments) => short_form::expand(&arguments)?,
            Value::Null => short_form::expand(&Object::new())?,
            _ => return Err(tool_error!("input_schema must be an object")),
        };
        let object = schema.as_object().expect("each arm above gives an object");
        let json = Arc::new(object.clone());
        check_properties_are_objects(&json)?;

        let checker = Checker::for_schema(&schema)?;
        Ok(Self { json, size: encode(&schema).len(), checker })
    }

    /// The schema as clients get it.
    pub fn json(&self) -> &Arc<Object> {
        &self.json
    }

    /// The names of the arguments whose schema has at most a description, and so accepts any value.
    /// `unwedge tools check` lists them, since a mistyped word in the short form has that effect.
    pub fn untyped(&self) -> Vec<String> {
        let accepts_any_value = |schema: &Value| {
            schema.as_object().is_some_and(|schema| schema.keys().all(|key| key == "description"))
        };
        let untyped = properties(&self.json).filter(|(_, schema)| accepts_any_value(schema));
        untyped.map(|(name, _)| clip(name, MAX_SHOWN_KEY)).collect()
    }

    /// The reasons why some client would leave the tool out of its list, or its tool calls may
    /// fail.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some((name, _)) = properties(&self.json).find(|(name, _)| !claude_accepts(name)) {
            warnings.push(format!(
                "Claude Code drops it, as the property {:?} does not match ^[a-zA-Z0-9_.-]{{1,64}}$",
                clip(name, MAX_SHOWN_KEY)
            ));
        }

        let mut subschemas = self.json.values().flat_map(all_objects);
        if subschemas.any(|schema| schema.get("items").is_some_and(Value::is_array)) {
            warnings.push("Codex drops it, as `items` is a list; use `prefixItems`".into());
        }

        if matches!(self.checker, Checker::SlowToCompile) {
            warnings.push("input_schema is slow to compile, so calls may fail".into());
        }
        warnings
    }

    /// Checks a tool call's arguments. The error names the fields that are wrong. Dropping this
    /// future ends the child process, if the check needs one.
    pub async fn check(&self, arguments: &Arguments) -> Result<(), ToolError> {
        let text = arguments.text();
        match &self.checker {
            Checker::Flat(validator) => return validator.check(&self.skeleton_of(text)),
            Checker::Bounded(validator) => {
                let work = self.size.saturating_mul(text.len());
                if work <= MAX_WORK_TO_EXPLAIN && text.len() <= MAX_BYTES_TO_EXPLAIN {
                    return validator.check(text);
                }
                // If these arguments are not valid, or cannot be checked here, the child process
                // checks them again and says why.
                if work <= MAX_WORK_TO_VALIDATE && validator.is_valid(text) == Ok(true) {
                    return Ok(());
                }
            }
            Checker::Unbounded | Checker::SlowToCompile => {}
        }
        child::check(&Value::Object(Object::clone(&self.json)), text).await
    }

    /// Reduces `arguments` to what a flat schema can tell apart: only the members that the schema
    /// names, with each string, array and object emptied. So `{"path": "/a/b", "extra": 1}` becomes
    /// `{"path":""}`, and huge arguments are cheap to check. A number stays as it is, since its
    /// value decides whether it is an `integer`.
    fn skeleton_of(&self, arguments: &str) -> String {
        let mut names: BTreeSet<&str> = properties(&self.json).map(|(name, _)| &**name).collect();
        if let Some(Value::Array(required)) = self.json.get("required") {
            names.extend(required.iter().filter_map(Value::as_str));
        }

        let mut skeleton = Vec::new();
        for (name, value) in members(arguments, |name| names.contains(name)) {
            let emptied = match value.get().chars().next() {
                Some('[') => "[]",
                Some('{') => "{}",
                Some('"') => r#""""#,
                _ => value.get(),
            };
            skeleton.push(format!("{}:{emptied}", encode(&name)));
        }
        format!("{{{}}}", skeleton.join(","))
    }
}

impl Checker {
    /// Chooses the way to check arguments, and makes sure that `schema` compiles.
    fn for_schema(schema: &Value) -> Result<Self, ToolError> {
        let references = cost::reference_depths(schema).len();
        if references > MAX_REFERENCES {
            return Err(tool_error!("input_schema has more than {MAX_REFERENCES} references"));
        }

        // See the module `cost` for what points are.
        let points = references + cost::keyword_points(schema);
        if points > cost::MAX_POINTS_TO_COMPILE {
            return match Handle::current().block_on(child::compile(schema))? {
                Compiled::InTime => Ok(Self::Unbounded),
                Compiled::TimedOut => Ok(Self::SlowToCompile),
            };
        }

        // A schema with a few points is cheap to compile, which finds its mistakes now. A check
        // against it may still take any time, so its validator is not kept.
        let validator = Validator::new(schema)?;
        if points > 0 {
            Ok(Self::Unbounded)
        } else if cost::is_flat(schema) {
            Ok(Self::Flat(validator))
        } else {
            Ok(Self::Bounded(validator))
        }
    }
}

/// Fails if a tool, or its schema, is nested too deeply.
pub fn check_depth(value: &Value) -> Result<(), ToolError> {
    if depth(&value.to_string()) > MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
}

pub fn too_deep() -> ToolError {
    tool_error!("it is nested too deeply: the limit is {MAX_DEPTH} levels")
}

/// Whether an `input_schema` is a JSON Schema, rather than the short form.
fn is_full_form(input_schema: &Value) -> bool {
    input_schema["type"] == "object"
}

/// JSON Schema allows `true` as the schema of a property. But a client that is built on MCP's
/// TypeScript SDK then rejects the server's whole list of tools, so such a tool must not be served.
fn check_properties_are_objects(schema: &Object) -> Result<(), ToolError> {
    match properties(schema).find(|(_, property)| !property.is_object()) {
        Some((name, _)) => Err(tool_error!(
            r#"input_schema: the property {:?} must be an object, such as {{"type": "string"}}"#,
            clip(name, MAX_SHOWN_KEY)
        )),
        None => Ok(()),
    }
}

fn claude_accepts(property_name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    (1..=64).contains(&property_name.len()) && property_name.chars().all(is_allowed)
}

/// The name and the schema of each property, if there are any.
fn properties(schema: &Object) -> impl Iterator<Item = (&String, &Value)> {
    let properties = schema.get("properties").and_then(Value::as_object);
    properties.into_iter().flatten()
}

/// Every object in `value`, at any depth, itself included.
fn all_objects(value: &Value) -> Vec<&Object> {
    match value {
        Value::Array(items) => items.iter().flat_map(all_objects).collect(),
        Value::Object(object) => object.values().flat_map(all_objects).chain([object]).collect(),
        _ => Vec::new(),
    }
}
