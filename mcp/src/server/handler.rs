//! Handles MCP's requests, for both generations of the protocol.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelledNotificationParam,
    ContentBlock, DiscoverResult, Implementation, InitializeRequestParams, InitializeResult,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ServerConfig, SubscriptionFilter, Tool,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use strum::IntoEnumIterator;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use unwedge_cli_common::clip;
use unwedge_cli_common::message::Answer;

use super::Options;
use super::builtin::{INSTRUCTIONS, listing, parse};
use super::call::{Invocation, Runner, ToolResult};
use super::caller::Caller;
use super::conversation::{Conversation, Conversations};
use super::live_catalog::LiveCatalog;
use crate::budget::{Budget, weight};
use crate::tools::{Arguments, Builtin, Source, ToolError};

type Request = RequestContext<RoleServer>;
type Notification = NotificationContext<RoleServer>;

/// How long the opening waits for the broker, so that a server that is up can be asked. Stdin is
/// not read meanwhile, so this must leave room to exit within a second.
const JOIN_BEFORE_OPENING: Duration = Duration::from_millis(500);
/// How long the first tools wait for it: a handler's asks count as ours only once we are there.
const JOIN_BEFORE_RUNNING: Duration = Duration::from_secs(2);
/// How long a change to the tools folder may take.
const EDIT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Server {
    pub tools: Arc<LiveCatalog>,
    pub runner: Arc<Runner>,
    pub conversations: Arc<Conversations>,
    pub options: Arc<Options>,
    pub hung_up: CancellationToken,
}

/// A `tools/call`, and whom it is for.
#[derive(Debug)]
struct Context {
    request: Request,
    conversation: Arc<Conversation>,
    /// `None` for a program.
    budget: Option<Budget>,
}

#[derive(Debug, Deserialize)]
struct ToolParams {
    name: String,
    arguments: Option<Box<RawValue>>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().enable_tool_list_changed();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("unwedge", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    /// Opens the older revisions, where notices of changes need no subscription.
    async fn initialize(
        &self,
        params: InitializeRequestParams,
        Request { peer, .. }: Request,
    ) -> Result<InitializeResult, ErrorData> {
        self.open(params.client_info.name.clone()).await;
        let (result, mut changes) = (self.negotiate_initialize(&params)?, self.tools.changes());
        tokio::spawn(async move {
            while changes.changed().await.is_ok() && peer.notify_tool_list_changed().await.is_ok() {
            }
        });
        Ok(result)
    }

    async fn discover(&self, request: Request) -> Result<DiscoverResult, ErrorData> {
        self.open(Caller::of(&request).program).await;
        let versions = self.supported_protocol_versions().into_owned();
        Ok(DiscoverResult::from_server_info(versions, self.get_info()))
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = self.tools.changes();
        let relay = async {
            while changes.changed().await.is_ok() {
                // The sink refuses it if the client did not ask for it.
                let _ = subscription.sink().notify_tool_list_changed().await;
            }
        };
        self.while_wanted(subscription.request_context(), relay).await;
        Ok(())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        request: Request,
    ) -> Result<ListToolsResult, ErrorData> {
        // On the newest revision, this may be the first request.
        self.identify(Caller::of(&request).program);
        let catalog = self.tools.fresh().await.unwrap_or_default();
        let users = catalog.served.values().map(|served| &served.tool).map(|tool| {
            Tool::new(tool.name.clone(), tool.description.clone(), tool.schema.json().clone())
        });
        let ours = Builtin::iter().filter(|builtin| self.offers(*builtin));
        let mut tools: Vec<_> = ours.map(listing).chain(users).collect();
        tools.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        request: Request,
    ) -> Result<CallToolResponse, ErrorData> {
        let caller = Caller::of(&request);
        let conversation = match self.conversations.enter(&caller) {
            Ok(conversation) => conversation,
            Err(why) => return Ok(CallToolResult::error(vec![ContentBlock::text(why)]).into()),
        };
        let name = &*params.name;
        let _busy = conversation.work.token();
        let _calling = conversation.asks.begin_call();
        let arguments = request.extensions.get().cloned().unwrap_or_default();
        let budget =
            self.options.mode.is_for_a_model(caller.client()).then_some(self.options.budget);
        let context = Context { request, conversation, budget };
        let call = async {
            match name.parse().ok().filter(|builtin| self.offers(*builtin)) {
                Some(builtin) => {
                    let result = self.call_builtin(builtin, &arguments, &context).await;
                    Some(result.unwrap_or_else(|why| Err(why).into()))
                }
                None => self.call_users(name, arguments, &context).await,
            }
        };
        let ToolResult { answer, mut remarks } = tokio::select! {
            biased;
            result = call => result.ok_or_else(|| ErrorData::invalid_params(unknown(name), None))?,
            never = report_progress(&context.request) => match never {},
        };
        let result = if answer.is_ok() { CallToolResult::success } else { CallToolResult::error };
        let (Ok(mut text) | Err(mut text)) = answer;
        if let Some(budget) = budget {
            let taken = remarks.iter().map(|remark| weight(remark)).sum();
            text = self.runner.spills.fit(text, budget.room().saturating_sub(taken)).await;
        }
        if let Some(rally) = context.conversation.asks.rally()
            && budget.is_none_or(|budget| weight(&text) + weight(&rally) <= budget.room())
            && remarks.is_empty()
        {
            remarks.push(rally);
        }
        // The hint is a block of its own, so that a tool's output stays as it was printed.
        let blocks =
            [text.replace('\0', "\u{fffd}")].into_iter().chain(context.conversation.asks.hint());
        Ok(result(blocks.chain(remarks).map(ContentBlock::text).collect()).into())
    }

    async fn on_cancelled(&self, params: CancelledNotificationParam, _: Notification) {
        if let Some(request) = &params.request_id {
            self.conversations.each(|it| it.cancelled(request));
        }
    }
}

impl Server {
    fn offers(&self, builtin: Builtin) -> bool {
        builtin.is_basic() || self.options.allow_register
    }

    fn identify(&self, program: String) {
        let caller = Caller { program, thread: None };
        self.conversations.each(|it| it.identify(&caller));
    }

    async fn open(&self, program: String) {
        self.identify(program);
        self.conversations.first_attempt(JOIN_BEFORE_OPENING).await;
    }

    /// `None` if there is no such tool.
    async fn call_users(
        &self,
        name: &str,
        arguments: Arguments,
        context: &Context,
    ) -> Option<ToolResult> {
        let (Context { request, conversation, budget }, arrived) = (context, Instant::now());
        let joined =
            request.ct.run_until_cancelled(conversation.link.first_attempt(JOIN_BEFORE_RUNNING));
        let catalog = match tokio::join!(self.tools.fresh_for(name), joined).0 {
            Ok(catalog) => catalog,
            Err(why) => return Some(Err(why.into()).into()),
        };
        let Some(served) = catalog.served.get(name) else {
            return Some(Err(format!("Cannot run broken {}", catalog.broken_named(name)?)).into());
        };
        let invocation = Invocation {
            served: served.clone(),
            arguments,
            arrived,
            conversation: conversation.clone(),
            budget: *budget,
        };
        Some(self.runner.call(invocation, &request.ct).await)
    }

    async fn run_tool(
        &self,
        arguments: &Arguments,
        context: &Context,
    ) -> Result<ToolResult, String> {
        let ToolParams { name, arguments } = parse(Builtin::RunTool, arguments)?;
        let arguments = arguments
            .as_deref()
            .map(Arguments::new)
            .transpose()
            .map_err(|error| error.to_string())?;
        let result = self.call_users(&name, arguments.unwrap_or_default(), context).await;
        result.ok_or_else(|| format!("{}. Call `list_dynamic_tools`.", unknown(&name)))
    }

    async fn call_builtin(
        &self,
        tool: Builtin,
        arguments: &Arguments,
        context: &Context,
    ) -> Result<ToolResult, String> {
        let Context { request, conversation, budget } = context;
        let (asks, id) = (&conversation.asks, &request.id);
        let stopped = || Err("Cancelled: the server is stopping.".into());
        let answer: Answer = match tool {
            Builtin::Sessions => asks.sessions().await,
            Builtin::Send => asks.send(parse(tool, arguments)?).await,
            Builtin::Reply => asks.reply(parse(tool, arguments)?).await,
            Builtin::Ask => {
                let ask = asks.ask(parse(tool, arguments)?, id, *budget);
                self.while_wanted(request, ask).await.unwrap_or_else(stopped)
            }
            Builtin::Wait => {
                let wait = asks.wait(parse(tool, arguments)?, id, *budget);
                self.while_wanted(request, wait).await.unwrap_or_else(stopped)
            }
            Builtin::ListDynamicTools => Ok(self.tools.fresh().await?.to_json().to_string()),
            Builtin::RunTool => return self.run_tool(arguments, context).await,
            Builtin::RegisterTool => {
                let fields: Value = parse(tool, arguments)?;
                let name = fields["name"].as_str().unwrap_or_default().to_owned();
                let (file, replaced) =
                    self.edit("register", &name, move |source| source.register(&fields)).await?;
                Ok(format!(
                    "{} {name}, saved in {}. Call it directly, or through `run_tool`.",
                    if replaced { "Replaced" } else { "Registered" },
                    file.display()
                ))
            }
            Builtin::UnregisterTool => {
                let ToolParams { name, .. } = parse(tool, arguments)?;
                let target = name.clone();
                self.edit("unregister", &name, move |source| source.unregister(&target)).await?;
                Ok(format!("Unregistered {name}."))
            }
        };
        Ok(answer.into())
    }

    async fn edit<T: Send + 'static>(
        &self,
        verb: &str,
        name: &str,
        change: impl FnOnce(&mut Source) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, String> {
        let result = timeout(EDIT_TIMEOUT, self.tools.edit(change)).await;
        let result =
            result.map_err(|_| "The tools' disk does not answer. The change may still be made.")?;
        let result = result.ok_or("The tools folder is not available.")?;
        result.map_err(|error| format!("Cannot {verb} {:?}: {error}", clip(name, 120)))
    }

    /// Drops `work` as soon as its result could no longer reach the model.
    async fn while_wanted<T>(&self, request: &Request, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = request.ct.cancelled() => None,
            () = self.hung_up.cancelled() => None,
            result = work => Some(result),
        }
    }
}

fn unknown(name: &str) -> String {
    format!("Unknown tool {:?}", clip(name, 120))
}

/// Counts the seconds, if the client gave a token. Some clients then extend their timeout.
async fn report_progress(request: &Request) -> std::convert::Infallible {
    let Some(token) = request.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let start = Instant::now();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let seconds = start.elapsed().as_secs();
        let progress = ProgressNotificationParam::new(token.clone(), seconds as f64);
        let _ =
            request.peer.notify_progress(progress.with_message(format!("{seconds}s so far"))).await;
    }
}
