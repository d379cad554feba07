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
use strum::IntoEnumIterator;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::asks::Asks;
use super::builtin::{INSTRUCTIONS, listing, parse};
use super::link::BrokerLink;
use super::live_catalog::LiveCatalog;
use super::runner::Runner;
use crate::shared::json::Object;
use crate::shared::message::Answer;
use crate::shared::terminal::clip;
use crate::tools::{Builtin, Source, ToolError};

type Request = RequestContext<RoleServer>;
type Notification = NotificationContext<RoleServer>;

/// How long the opening waits for the broker, so that a server that is up can be asked. Stdin is
/// not read meanwhile, so this must leave room to exit within a second.
const JOIN_BEFORE_OPENING: Duration = Duration::from_millis(500);
/// How long the first tools wait for it: a handler's asks count as ours only once we are there.
const JOIN_BEFORE_RUNNING: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Server {
    pub tools: Arc<LiveCatalog>,
    pub runner: Runner,
    pub asks: Arc<Asks>,
    pub link: Arc<BrokerLink>,
    pub allow_register: bool,
    pub hung_up: CancellationToken,
}

#[derive(Debug, Deserialize)]
struct ToolParams {
    name: String,
    #[serde(default)]
    arguments: Object,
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
        self.link.first_attempt(JOIN_BEFORE_OPENING).await;
        let (result, mut changes) = (self.negotiate_initialize(&params)?, self.tools.changes());
        tokio::spawn(async move {
            while changes.changed().await.is_ok() && peer.notify_tool_list_changed().await.is_ok() {
            }
        });
        Ok(result)
    }

    async fn discover(&self, _: Request) -> Result<DiscoverResult, ErrorData> {
        self.link.first_attempt(JOIN_BEFORE_OPENING).await;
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
        _: Request,
    ) -> Result<ListToolsResult, ErrorData> {
        let catalog = self.tools.fresh().await;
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
        let (name, arguments) = (&*params.name, params.arguments.unwrap_or_default());
        let call = async {
            match name.parse().ok().filter(|builtin| self.offers(*builtin)) {
                Some(builtin) => Some(self.call_builtin(builtin, arguments, &request).await),
                None => self.call_users(name, arguments, &request).await,
            }
        };
        let answer = tokio::select! {
            biased;
            answer = call => answer.ok_or_else(|| ErrorData::invalid_params(unknown(name), None))?,
            never = report_progress(&request) => match never {},
        };
        let (Ok(text) | Err(text)) = &answer;
        // The hint is a block of its own, so that a tool's output stays as it was printed.
        let blocks = [text.replace('\0', "\u{fffd}")].into_iter().chain(self.asks.hint());
        let blocks = blocks.map(ContentBlock::text).collect();
        let result = if answer.is_ok() { CallToolResult::success } else { CallToolResult::error };
        Ok(result(blocks).into())
    }

    async fn on_cancelled(&self, params: CancelledNotificationParam, _: Notification) {
        params.request_id.iter().for_each(|request| self.asks.cancelled(request));
    }
}

impl Server {
    fn offers(&self, builtin: Builtin) -> bool {
        builtin.is_basic() || self.allow_register
    }

    /// `None` if there is no such tool.
    async fn call_users(&self, name: &str, arguments: Object, request: &Request) -> Option<Answer> {
        let arrived = Instant::now();
        let joined = request.ct.run_until_cancelled(self.link.first_attempt(JOIN_BEFORE_RUNNING));
        let (catalog, _) = tokio::join!(self.tools.fresh(), joined);
        let Some(served) = catalog.served.get(name) else {
            return Some(Err(format!("Cannot run broken {}", catalog.broken_named(name)?)));
        };
        Some(self.runner.call(served.tool.clone(), arguments.into(), arrived, &request.ct).await)
    }

    async fn call_builtin(&self, tool: Builtin, arguments: Object, request: &Request) -> Answer {
        let (asks, id) = (&self.asks, &request.id);
        let stopped = || Err("Cancelled: the server is stopping.".into());
        match tool {
            Builtin::Sessions => asks.sessions().await,
            Builtin::Send => asks.send(parse(tool, arguments)?).await,
            Builtin::Reply => asks.reply(parse(tool, arguments)?).await,
            Builtin::Ask => {
                let ask = asks.ask(parse(tool, arguments)?, id);
                self.while_wanted(request, ask).await.unwrap_or_else(stopped)
            }
            Builtin::Wait => {
                let wait = asks.wait(parse(tool, arguments)?, id);
                self.while_wanted(request, wait).await.unwrap_or_else(stopped)
            }
            Builtin::ListDynamicTools => Ok(self.tools.fresh().await.to_json().to_string()),
            Builtin::RunTool => {
                let ToolParams { name, arguments } = parse(tool, arguments)?;
                let answer = self.call_users(&name, arguments, request).await;
                answer.ok_or_else(|| format!("{}. Call `list_dynamic_tools`.", unknown(&name)))?
            }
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
        }
    }

    async fn edit<T: Send + 'static>(
        &self,
        verb: &str,
        name: &str,
        change: impl FnOnce(&mut Source) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, String> {
        let result = self.tools.edit(change).await.ok_or("The tools folder is not available.")?;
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
