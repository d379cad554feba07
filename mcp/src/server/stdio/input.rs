//! Reads JSON-RPC lines from stdin.
//!
//! rmcp's own reader drops one that it cannot parse, which leaves a call hanging.

use std::io::{self, BufRead};

use rmcp::model::GetExtensions;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::{ErrorData, RoleServer};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use crate::json::{check_fits_a_tree, members};
use crate::rpc::{self, BOM, Kind, Lines, Message, Outline};
use crate::tools::Arguments;

const MAX_LINE: usize = 16 << 20;
const MAX_BATCH: usize = 1024;

pub type Incoming = RxJsonRpcMessage<RoleServer>;
pub type Outgoing = TxJsonRpcMessage<RoleServer>;
/// A message, or the answer to a request that cannot be read.
pub type Input = Result<Incoming, Outgoing>;

#[expect(clippy::large_enum_variant, reason = "only one is held at a time")]
pub enum Line {
    One(Input),
    Batch(Vec<Input>),
}

/// Reads stdin on a thread. The channel ends when stdin does.
pub fn from_stdin() -> io::Result<mpsc::Receiver<Line>> {
    let (sender, inputs) = mpsc::channel(1);
    std::thread::Builder::new().name("unwedge-stdin".into()).spawn(move || {
        if let Err(error) = relay(io::stdin().lock(), &sender) {
            tracing::warn!("cannot read stdin: {error}");
        }
    })?;
    Ok(inputs)
}

fn relay(mut source: impl BufRead, inputs: &mpsc::Sender<Line>) -> io::Result<()> {
    let mut lines = Lines::new(MAX_LINE);
    loop {
        let read = source.fill_buf()?;
        let count = read.len();
        let mut bytes = if count == 0 { lines.ending() } else { read };
        while let Some(line) = lines.next(&mut bytes) {
            for input in read_line(line) {
                if inputs.blocking_send(input).is_err() {
                    return Ok(());
                }
            }
        }
        if count == 0 {
            return Ok(());
        }
        source.consume(count);
    }
}

fn read_line(line: rpc::Line) -> Vec<Line> {
    let mut bytes = match line {
        rpc::Line::Whole(bytes) => bytes,
        rpc::Line::TooLong(outline) => {
            let why = format!("the request is over the limit of {} MiB", MAX_LINE >> 20);
            let refusal = refuse(&outline, ErrorData::invalid_request(why, None));
            return Vec::from_iter(refusal.map(|refusal| Line::One(Err(refusal))));
        }
    };
    replace_lone_surrogates(&mut bytes);
    let text = bytes.strip_prefix(BOM.as_bytes()).unwrap_or(&bytes).trim_ascii();
    if text.is_empty() {
        return Vec::new();
    }
    match serde_json::from_slice::<&RawValue>(text).map(RawValue::get) {
        Ok(json) if json.starts_with('[') => vec![parse_batch(json)],
        Ok(json) => Vec::from_iter(parse_or_refuse(json).map(Line::One)),
        Err(error) => read_broken(text, unreadable(error)).into_iter().map(Line::One).collect(),
    }
}

/// The whole messages in a line that is no JSON, and a refusal of the rest.
fn read_broken(line: &[u8], error: ErrorData) -> Vec<Input> {
    let Some(recovered) = str::from_utf8(line).ok().and_then(rpc::recover) else {
        return Vec::from_iter(refuse(&Outline::of(line), error).map(Err));
    };
    let mut inputs = Vec::from_iter(recovered.messages.into_iter().filter_map(parse_or_refuse));
    if !recovered.rest.is_empty()
        && let Some(Outgoing::Error(refusal)) =
            refuse(&Outline::of(recovered.rest.as_bytes()), error)
    {
        // If the client has written it again in full, that one gets the answer.
        let is_repeat = |input: &Input| match input {
            Ok(Incoming::Request(request)) => Some(&request.id) == refusal.id.as_ref(),
            _ => false,
        };
        if !inputs.iter().any(is_repeat) {
            inputs.push(Err(Outgoing::Error(refusal)));
        }
    }
    inputs
}

fn parse_batch(json: &str) -> Line {
    let why = match serde_json::from_str::<Vec<IgnoredAny>>(json).map_or(0, |all| all.len()) {
        0 => "the batch is empty".into(),
        1..=MAX_BATCH => match check_fits_a_tree(json) {
            Ok(()) => {
                let messages = rpc::elements(json).unwrap_or_default();
                return Line::Batch(messages.into_iter().filter_map(parse_or_refuse).collect());
            }
            Err(why) => format!("the batch cannot be read: {why}"),
        },
        _ => format!("the batch has more than {MAX_BATCH} messages"),
    };
    Line::One(Err(Outgoing::error(ErrorData::invalid_request(why, None), None)))
}

fn parse_or_refuse(json: &str) -> Option<Input> {
    match parse(json) {
        Ok(message) => Some(Ok(message)),
        Err(error) => refuse(&Outline::of(json.as_bytes()), error).map(Err),
    }
}

/// A call's arguments go past rmcp as text, among the request's extensions.
fn parse(text: &str) -> Result<Incoming, ErrorData> {
    let (rest, arguments) = match arguments_in(text) {
        Some(object) => {
            let rest = rpc::splice(text, [(object.get(), "{}".into())]);
            (rest, Some(Arguments::new(object).map_err(unreadable)?))
        }
        None => (text.into(), None),
    };
    check_fits_a_tree(&rest).map_err(unreadable)?;
    let mut value: Value = serde_json::from_str(&rest).map_err(unreadable)?;
    // Clients in languages with no `undefined` write null for a call without arguments.
    if let Some(params) = value.get_mut("params").and_then(Value::as_object_mut) {
        params.retain(|name, value| name != "arguments" || !value.is_null());
    }
    let mut message = serde_json::from_value(value).map_err(|error| {
        ErrorData::invalid_request(format!("not an MCP message: {error}"), None)
    })?;
    if let (Incoming::Request(it), Some(arguments)) = (&mut message, arguments) {
        it.request.extensions_mut().insert(arguments);
    }
    Ok(message)
}

fn arguments_in(message: &str) -> Option<&RawValue> {
    let params = members(message, |name| name == "params").pop_first()?.1;
    let arguments = members(params.get(), |name| name == "arguments").pop_first()?.1;
    arguments.get().starts_with('{').then_some(arguments)
}

fn unreadable(why: impl std::fmt::Display) -> ErrorData {
    ErrorData::parse_error(format!("unreadable JSON: {why}"), None)
}

/// The answer to the request that has this [`Outline`].
fn refuse(outline: &str, error: ErrorData) -> Option<Outgoing> {
    if let Some(Kind::Request(id) | Kind::Incomplete(id)) =
        Message::parse(outline).map(|it| it.kind)
        && let Ok(id) = serde_json::from_str(id.0)
    {
        return Some(Outgoing::error(error, Some(id)));
    }
    // Nobody waits for an answer to it, or could tell which call that belongs to.
    tracing::warn!("ignoring a line of stdin: {}", error.message);
    None
}

/// Turns each lone surrogate escape into U+FFFD. JavaScript writes one when it cuts an emoji.
fn replace_lone_surrogates(mut json: &mut [u8]) {
    let unit = |json: &[u8]| {
        let digits = json.strip_prefix(b"\\u")?.get(..4)?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    while let Some(at) = json.iter().position(|&byte| byte == b'\\') {
        json = &mut json[at..];
        let length = match (unit(json), json.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                json[2..6].copy_from_slice(b"fffd");
                6
            }
            _ => json.len().min(2),
        };
        json = &mut json[length..];
    }
}
