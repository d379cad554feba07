//! What a client has set on its server with single requests, in the revisions that have a handshake.
//!
//! A client sends each of these once, and does not know of restarts. So the guard repeats those that have
//! succeeded to each new server. Otherwise the client would wait for news of a resource that never comes.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;

use crate::rpc::{Id, Message};

const SET_LEVEL: &str = "logging/setLevel";
const SUBSCRIBE: &str = "resources/subscribe";

/// How many bytes of URIs are remembered. It is a generous guess.
pub(super) const MAX_URI_BYTES: usize = 1 << 20;

/// What one request sets, if it succeeds. Each holds the JSON of its parameter.
#[derive(Debug)]
pub(super) enum Setting {
    LogLevel(String),
    Subscribe(String),
    Unsubscribe(String),
}

impl Setting {
    pub(super) fn of(request: &Message<'_>) -> Option<Self> {
        // As an id, a string has only one spelling.
        let parameter = |name| request.params().get(name).map(|json| Id::of(json).0);
        match &*request.method {
            SET_LEVEL => parameter("level").map(Self::LogLevel),
            SUBSCRIBE => parameter("uri").map(Self::Subscribe),
            "resources/unsubscribe" => parameter("uri").map(Self::Unsubscribe),
            _ => None,
        }
    }
}

/// A subscription that is not remembered, since it would pass [`MAX_URI_BYTES`].
#[derive(Debug)]
pub(super) struct TooManyUris;

#[derive(Debug, Default)]
pub(super) struct Settings {
    log_level: Option<String>,
    uris: BTreeSet<String>,
    /// The total length of `uris`.
    uri_bytes: usize,
}

impl Settings {
    pub(super) fn record(&mut self, setting: Setting) -> Result<(), TooManyUris> {
        match setting {
            Setting::LogLevel(level) => self.log_level = Some(level),
            Setting::Subscribe(uri) if self.uris.contains(&uri) => {}
            Setting::Subscribe(uri) => {
                if self.uri_bytes + uri.len() > MAX_URI_BYTES {
                    return Err(TooManyUris);
                }
                self.uri_bytes += uri.len();
                self.uris.insert(uri);
            }
            Setting::Unsubscribe(uri) => {
                if self.uris.remove(&uri) {
                    self.uri_bytes -= uri.len();
                }
            }
        }
        Ok(())
    }

    /// The method and the JSON of the parameters of each request that a new server needs.
    pub(super) fn requests(&self) -> impl Iterator<Item = (&'static str, String)> {
        let level =
            self.log_level.iter().map(|level| (SET_LEVEL, format!(r#"{{"level":{level}}}"#)));
        level.chain(self.uris().map(|uri| (SUBSCRIBE, format!(r#"{{"uri":{uri}}}"#))))
    }

    /// The JSON of the URI of each resource that the client follows.
    pub(super) fn uris(&self) -> impl Iterator<Item = &str> {
        self.uris.iter().map(String::as_str)
    }
}
