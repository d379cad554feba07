//! The JSON of what a host is told.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
pub use unwedge_cli_common::json::{peer, peers};
use unwedge_tokio::{
    Chunk, Delivery, EdgeKind, Graph, Message, Output, Peer, Report, Stream, Undelivered,
};

pub fn bytes(bytes: &[u8]) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}

/// As `unwedge run --json`, but with the output as bytes, and with the report's own words.
pub fn report(report: &Report) -> Value {
    let mut object = json!(report.clone().with_stdout("").with_stderr(""));
    object["stdout"] = output(report.stdout());
    object["stderr"] = output(report.stderr());
    object["success"] = report.success().into();
    object["summary"] = format!("{report:#}").into();
    object["diagnosis"] = report.diagnosis().to_string().into();
    object
}

fn output(output: &Output) -> Value {
    let mut object = json!({"total": output.total(), "truncated": output.is_truncated()});
    object["data"] = bytes(output.bytes());
    // Any other text is only the bytes decoded, which can take six times their size in JSON.
    if output.overwritten() > 0 {
        object["text"] = output.text().into();
    }
    object
}

pub fn chunk(chunk: &Chunk) -> Value {
    let (stream, data, missed) = match chunk {
        Chunk::Data { stream, bytes, .. } => (stream, &bytes[..], 0),
        Chunk::Missed { stream, count, .. } => (stream, &[][..], *count),
        _ => unreachable!("the library is pinned to this version, which has no other chunk"),
    };
    let stream = if *stream == Stream::Stdout { "stdout" } else { "stderr" };
    json!({"stream": stream, "data": bytes(data), "missed": missed})
}

pub fn message(message: &Message, is_late: bool) -> Value {
    let attachments = message.attachments().iter();
    let attachments =
        attachments.map(|file| json!({"name": file.name(), "content": file.content()}));
    json!({
        "id": message.id().to_string(),
        "sender": peer(message.from()),
        "text": message.text(),
        "expects_reply": message.expects_reply(),
        "late": is_late,
        "failed": message.is_failure(),
        "attachments": attachments.collect::<Value>(),
    })
}

pub fn delivery(delivery: Delivery) -> Value {
    json!(if delivery == Delivery::Queued { "queued" } else { "delivered" })
}

pub fn undelivered(bounce: &Undelivered) -> Value {
    json!({"id": bounce.id().to_string(), "to": peer(bounce.to()), "reason": bounce.reason()})
}

pub fn graph(graph: &Graph) -> Value {
    let by_id: HashMap<&str, &Peer> =
        graph.sessions().iter().map(|peer| (peer.id(), peer)).collect();
    let named = |id: &str| json!({"id": id, "name": by_id.get(id).and_then(|peer| peer.name())});

    let mut edges = Vec::new();
    for edge in graph.edges() {
        let kind = if edge.kind() == EdgeKind::Ask { "ask" } else { "wait" };
        edges.push(json!({"waiter": named(edge.from()), "target": named(edge.to()), "kind": kind}));
    }
    for wait in graph.any_waits() {
        for target in wait.to() {
            edges.push(
                json!({"waiter": named(wait.from()), "target": named(target), "kind": "any"}),
            );
        }
    }

    let mut pools = Vec::new();
    for state in graph.pools() {
        let pool = state.pool();
        pools.push(json!({
            "name": pool.name(),
            "slots": pool.slots(),
            "holders": state.holders().iter().map(|id| named(id)).collect::<Value>(),
            "queue": state.queue().iter().map(|id| named(id)).collect::<Value>(),
        }));
    }
    json!({"edges": edges, "pools": pools})
}
