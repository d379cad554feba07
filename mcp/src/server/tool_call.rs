//! Handles one `tools/call`: finds the tool, calls it, and lays out the result.
//!
//! A tool that fails gives a result with `isError`, whose text the model can act on. Throughout the
//! server, such a failure is an `Err` with that text. Only an unknown tool is an error of the
//! protocol.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock, ProgressNotificationParam};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use unwedge_cli_common::clip;
use unwedge_cli_common::message::Answer;

use super::builtin;
use super::caller::Caller;
use super::conversation::Conversation;
use super::handler::Server;
use super::runner::{Invocation, ToolResult};
use crate::budget::{Budget, weight};
use crate::tools::{Arguments, Builtin, MAX_SHOWN_NAME, Source, ToolError};

/// How long a new conversation's tools wait for the broker. A tool's asks count as waits of the
/// agent only if the agent's session has connected. The length is a generous guess at the time that
/// starting a broker takes.
const CONNECT_BEFORE_RUNNING: Duration = Duration::from_secs(2);
/// How long a change to the tools folder may take. It allows for the 5 s wait for the folder's lock
/// and for several scans, and is below the 60 s at which some clients give up.
const EDIT_TIMEOUT: Duration = Duration::from_secs(30);
/// Far below any client's timeout, and fine enough for the count of seconds that is shown.
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

/// Answers a `tools/call` of the tool `name`.
pub async fn handle(
    server: &Server,
    name: &str,
    request: RequestContext<RoleServer>,
) -> Result<CallToolResult, ErrorData> {
    let caller = Caller::of(&request);
    let conversation = match server.conversations.find_or_open(&caller) {
        Ok(conversation) => conversation,
        Err(reason) => return Ok(CallToolResult::error(vec![ContentBlock::text(reason)])),
    };
    // While this token lives, the conversation counts as busy, and does not expire.
    let _work = conversation.work.token();
    // While this guard lives, the agent does not count as idle, and is not reminded of an ask.
    let _in_progress = conversation.messaging.begin_tool_call();

    let tool_call = ToolCall {
        server,
        // `stdio::parse` puts the arguments here as text, where rmcp does not parse them. If there
        // are none here, the client has sent none.
        arguments: request.extensions.get::<Arguments>().cloned().unwrap_or_default(),
        request,
        conversation,
        budget: server.options.budget_for(caller.client()),
    };
    let result = tokio::select! {
        biased;
        result = tool_call.dispatch(name) => result,
        never = report_progress(&tool_call.request) => match never {},
    };
    match result {
        Some(result) => Ok(tool_call.lay_out(result).await),
        None => Err(ErrorData::invalid_params(describe_unknown_tool(name), None)),
    }
}

/// A tool call in progress.
#[derive(Debug)]
struct ToolCall<'a> {
    server: &'a Server,
    request: RequestContext<RoleServer>,
    arguments: Arguments,
    conversation: Arc<Conversation>,
    /// `None` if the result is for a program.
    budget: Option<Budget>,
}

/// The arguments of `run_tool`.
#[derive(Debug, Deserialize)]
struct RunToolParams {
    name: String,
    arguments: Option<Box<RawValue>>,
}

/// The arguments of `unregister_tool`.
#[derive(Debug, Deserialize)]
struct UnregisterParams {
    name: String,
}

impl ToolCall<'_> {
    /// Calls the tool `name`. Returns `None` if there is no such tool.
    async fn dispatch(&self, name: &str) -> Option<ToolResult> {
        match name.parse::<Builtin>() {
            Ok(tool) if self.server.offers(tool) => {
                Some(self.call_builtin(tool).await.unwrap_or_else(ToolResult::failure))
            }
            _ => self.call_user_tool(name, self.arguments.clone()).await,
        }
    }

    /// Runs one of the user's tools. Returns `None` if there is no such tool.
    async fn call_user_tool(&self, name: &str, arguments: Arguments) -> Option<ToolResult> {
        let arrived = Instant::now();
        let connecting = self.conversation.link.wait_for_first_attempt(CONNECT_BEFORE_RUNNING);
        // The tool runs whether or not the broker has answered. If a cancel has ended that wait,
        // `Runner::run` sees the same cancel below.
        let (catalog, _) = tokio::join!(
            self.server.catalog.current_for_tool(name),
            self.request.ct.run_until_cancelled(connecting),
        );
        let catalog = match catalog {
            Ok(catalog) => catalog,
            Err(error) => return Some(ToolResult::failure(error.to_string())),
        };

        let Some(served) = catalog.served.get(name) else {
            let broken = catalog.broken_named(name)?;
            return Some(ToolResult::failure(format!("Cannot run broken {broken}")));
        };
        let invocation = Invocation {
            served: served.clone(),
            arguments,
            arrived,
            conversation: self.conversation.clone(),
            budget: self.budget,
        };
        Some(self.server.runner.run(invocation, &self.request.ct).await)
    }

    async fn call_builtin(&self, tool: Builtin) -> Result<ToolResult, String> {
        let messaging = &self.conversation.messaging;
        let request = &self.request.id;
        let text = match tool {
            Builtin::Sessions => messaging.sessions().await?,
            Builtin::Send => messaging.send(self.params(tool)?).await?,
            Builtin::Reply => messaging.reply(self.params(tool)?).await?,
            Builtin::Ask => {
                self.cancellable(messaging.ask(self.params(tool)?, request, self.budget)).await?
            }
            Builtin::Wait => {
                self.cancellable(messaging.wait(self.params(tool)?, request, self.budget)).await?
            }
            Builtin::ListDynamicTools => self.list_dynamic_tools().await?,
            Builtin::RegisterTool => self.register_tool(self.params(tool)?).await?,
            Builtin::UnregisterTool => self.unregister_tool(self.params(tool)?).await?,
            Builtin::RunTool => return self.run_tool(self.params(tool)?).await,
        };
        Ok(ToolResult::success(text))
    }

    fn params<T: DeserializeOwned>(&self, tool: Builtin) -> Result<T, String> {
        builtin::parse_arguments(tool, &self.arguments)
    }

    /// Runs a tool that blocks, until its result could no longer reach the model.
    async fn cancellable(&self, tool: impl Future<Output = Answer>) -> Answer {
        match self.server.unless_abandoned(&self.request, tool).await {
            Some(answer) => answer,
            // A client ignores the result of a request that it has cancelled, so this text is read
            // only if the server itself is ending.
            None => Err("Cancelled: the server is stopping.".into()),
        }
    }

    async fn list_dynamic_tools(&self) -> Answer {
        let catalog = self.server.catalog.current().await.map_err(|error| error.to_string())?;
        Ok(catalog.to_json().to_string())
    }

    async fn register_tool(&self, fields: Value) -> Answer {
        // The built-in tool's schema has made sure that the name is there, and is a string.
        let name = fields["name"].as_str().unwrap_or_default().to_owned();
        let register = move |source: &mut Source| source.register(&fields);
        let registered = self.edit_tools("register", &name, register).await?;
        let verb = if registered.has_replaced { "Replaced" } else { "Registered" };
        Ok(format!(
            "{verb} {name}, saved in {}. Call it directly, or through `run_tool`.",
            registered.file.display()
        ))
    }

    async fn unregister_tool(&self, UnregisterParams { name }: UnregisterParams) -> Answer {
        let owned_name = name.clone();
        self.edit_tools("unregister", &name, move |source| source.unregister(&owned_name)).await?;
        Ok(format!("Unregistered {name}."))
    }

    async fn run_tool(&self, params: RunToolParams) -> Result<ToolResult, String> {
        let arguments = match &params.arguments {
            Some(object) => Arguments::new(object).map_err(|error| error.to_string())?,
            None => Arguments::default(),
        };
        let result = self.call_user_tool(&params.name, arguments).await;
        result.ok_or_else(|| {
            format!("{}. Call `list_dynamic_tools`.", describe_unknown_tool(&params.name))
        })
    }

    /// Applies `change` to the tools folder. `verb` and `name` describe the change in an error.
    async fn edit_tools<T: Send + 'static>(
        &self,
        verb: &str,
        name: &str,
        change: impl FnOnce(&mut Source) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, String> {
        let Ok(outcome) = timeout(EDIT_TIMEOUT, self.server.catalog.edit(change)).await else {
            return Err("The tools' disk does not answer. The change may still be made.".into());
        };
        let Some(result) = outcome else {
            return Err("The tools folder is not available.".into());
        };
        result.map_err(|error| format!("Cannot {verb} {:?}: {error}", clip(name, MAX_SHOWN_NAME)))
    }

    /// Turns a tool's result into MCP's text blocks: its main text, the count of unread messages,
    /// and then any remarks. They are separate so that a tool's output stays as it was printed.
    async fn lay_out(&self, result: ToolResult) -> CallToolResult {
        let ToolResult { is_error, mut text, mut remarks } = result;
        let messaging = &self.conversation.messaging;

        if let Some(budget) = self.budget {
            let remarks_weight = remarks.iter().map(|remark| weight(remark)).sum();
            let room = budget.room().saturating_sub(remarks_weight);
            text = self.server.runner.spills.fit(text, room).await;
        }
        // The warning that two agents keep answering each other is left out of a result that is
        // full or has other remarks. If they go on, their next message brings another warning.
        if let Some(warning) = messaging.take_reply_loop_warning() {
            let fits = |budget: Budget| weight(&text) + weight(&warning) <= budget.room();
            if remarks.is_empty() && self.budget.is_none_or(fits) {
                remarks.push(warning);
            }
        }

        // A result's text never has a NUL. `Output::text` has replaced those in a tool's output,
        // and this does the same for other text, such as a message from another session.
        let mut blocks = vec![ContentBlock::text(text.replace('\0', "\u{fffd}"))];
        if let Some(line) = messaging.unread_count_line() {
            blocks.push(ContentBlock::text(line));
        }
        blocks.extend(remarks.into_iter().map(ContentBlock::text));
        if is_error { CallToolResult::error(blocks) } else { CallToolResult::success(blocks) }
    }
}

fn describe_unknown_tool(name: &str) -> String {
    format!("Unknown tool {:?}", clip(name, MAX_SHOWN_NAME))
}

/// Sends a progress notification each second, if the request has a token for that. Some clients
/// then extend their timeout.
async fn report_progress(request: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = request.meta.get_progress_token() else { return pending().await };
    let start = Instant::now();
    loop {
        sleep(PROGRESS_PERIOD).await;
        let seconds = start.elapsed().as_secs();
        let progress = ProgressNotificationParam::new(token.clone(), seconds as f64)
            .with_message(format!("{seconds}s so far"));
        if let Err(error) = request.peer.notify_progress(progress).await {
            tracing::debug!("cannot report progress: {error}");
        }
    }
}
