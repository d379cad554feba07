//! Where `tracing` events go.

mod broker;
mod stderr;

use std::fmt;
use std::sync::Mutex;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

pub use self::broker::BrokerLog;

/// Shows our own warnings on stderr, a line each.
pub fn to_stderr() {
    let stderr = Mutex::new(stderr::Warnings::default());
    let lines = tracing_subscriber::fmt::layer().event_format(Warning).with_writer(stderr);
    tracing_subscriber::registry()
        .with(lines.log_internal_errors(false))
        .with(ours(Level::WARN))
        .init();
}

fn ours(level: Level) -> Targets {
    Targets::new().with_target("unwedge", level)
}

struct Warning;

impl<S, N> FormatEvent<S, N> for Warning
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        write!(line, "unwedge: warning: ")?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
