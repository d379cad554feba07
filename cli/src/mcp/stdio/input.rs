//! Reads JSON-RPC lines from stdin.
//!
//! rmcp's own reader drops one that it cannot parse, which leaves a call hanging.

use std::io::{self, BufRead, Read};

use rmcp::model::{GetExtensions, RequestId};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use crate::shared::json_text::{check_fits_a_tree, members};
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
    while !source.fill_buf()?.is_empty() {
        let (mut rest, mut bytes) = (LineReader { source: &mut source, ended: false }, Vec::new());
        rest.by_ref().take(MAX_LINE as u64 + 1).read_to_end(&mut bytes)?;
        replace_lone_surrogates(&mut bytes);
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let input = if bytes.len() > MAX_LINE {
            let why = format!("the request is over the limit of {} MiB", MAX_LINE >> 20);
            refuse(text.chain(&mut rest), ErrorData::invalid_request(why, None)).map(Line::One)
        } else if text.trim_ascii().is_empty() {
            None
        } else if text.trim_ascii().starts_with(b"[") {
            parse_batch(text)
        } else {
            parse_or_refuse(text).map(Line::One)
        };
        io::copy(&mut rest, &mut io::sink())?;
        if input.is_some_and(|input| inputs.blocking_send(input).is_err()) {
            break;
        }
    }
    Ok(())
}

fn parse_batch(text: &[u8]) -> Option<Line> {
    let why = match serde_json::from_slice::<Vec<IgnoredAny>>(text).map(|all| all.len()) {
        Err(error) => return refuse(text, unreadable(error)).map(Line::One),
        Ok(0) => "the batch is empty".into(),
        Ok(1..=MAX_BATCH) => {
            let all: Vec<&RawValue> = serde_json::from_slice(text).unwrap_or_default();
            let whole =
                str::from_utf8(text).map_err(|error| error.to_string()).and_then(check_fits_a_tree);
            match whole {
                Ok(()) => {
                    return Some(Line::Batch(
                        all.iter().filter_map(|it| parse_or_refuse(it.get().as_bytes())).collect(),
                    ));
                }
                Err(why) => format!("the batch cannot be read: {why}"),
            }
        }
        Ok(_) => format!("the batch has more than {MAX_BATCH} messages"),
    };
    Some(Line::One(Err(Outgoing::error(ErrorData::invalid_request(why, None), None))))
}

fn parse_or_refuse(text: &[u8]) -> Option<Input> {
    parse(text).map_or_else(|error| refuse(text, error), |message| Some(Ok(message)))
}

/// A call's arguments go past rmcp as text, among the request's extensions.
fn parse(text: &[u8]) -> Result<Incoming, ErrorData> {
    let text = serde_json::from_slice::<&RawValue>(text).map_err(unreadable)?.get();
    let (rest, arguments) = match arguments_in(text) {
        Some(object) => {
            let start = object.get().as_ptr().addr() - text.as_ptr().addr();
            let rest = [&text[..start], "{}", &text[start + object.get().len()..]].concat();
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

/// Finds the id by skipping the other fields, which works at any size and depth.
fn refuse(line: impl Read, error: ErrorData) -> Option<Input> {
    #[derive(Deserialize)]
    struct Envelope {
        id: RequestId,
        result: Option<IgnoredAny>,
        error: Option<IgnoredAny>,
    }
    match serde_json::from_reader(io::BufReader::new(line)) {
        Ok(Envelope { id, result: None, error: None }) => {
            Some(Err(Outgoing::error(error, Some(id))))
        }
        // Nobody waits for an answer to it, or could tell which call that belongs to.
        _ => {
            tracing::warn!("ignoring a line of stdin: {}", error.message);
            None
        }
    }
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

/// Reads through the next line feed, and no further.
struct LineReader<R> {
    source: R,
    ended: bool,
}

impl<R: BufRead> Read for LineReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ended || buffer.is_empty() {
            return Ok(0);
        }
        let ready = self.source.fill_buf()?;
        let count =
            ready.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default().read(buffer)?;
        self.ended = matches!(buffer[..count], [] | [.., b'\n']);
        self.source.consume(count);
        Ok(count)
    }
}
