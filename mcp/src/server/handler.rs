//! Answers MCP's requests.
//!
//! There are two generations of the protocol. Older revisions open with `initialize`, and get every
//! notification from then on. Revision 2026-07-28 needs no opening, though it has
//! `server/discover`, and a client asks for notifications with `subscriptions/listen`.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelledNotificationParam, DiscoverResult,
    Implementation, InitializeRequestParams, InitializeResult, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, SubscriptionFilter, Tool,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use strum::IntoEnumIterator;
use tokio_util::sync::CancellationToken;

use super::caller::Caller;
use super::conversation::Conversations;
use super::live_catalog::LiveCatalog;
use super::options::Options;
use super::runner::Runner;
use super::{builtin, tool_call};
use crate::tools::{Builtin, Served};

/// How long the answer to the opening request waits for the broker, so that an agent can be asked
/// as soon as its server is up. Stdin is not read meanwhile, and the server must still be able to
/// exit within a second of its end.
const CONNECT_BEFORE_OPENING: Duration = Duration::from_millis(500);

/// All that requests are served from.
#[derive(Debug)]
pub struct Server {
    pub options: Arc<Options>,
    pub catalog: Arc<LiveCatalog>,
    pub runner: Arc<Runner>,
    pub conversations: Arc<Conversations>,
    /// Cancelled once the client has gone.
    pub hung_up: CancellationToken,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().enable_tool_list_changed();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("unwedge", env!("CARGO_PKG_VERSION")))
            .with_instructions(builtin::INSTRUCTIONS)
    }

    async fn initialize(
        &self,
        params: InitializeRequestParams,
        request: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        self.open(params.client_info.name.clone()).await;
        let result = self.negotiate_initialize(&params)?;

        let client = request.peer;
        let mut changes = self.catalog.changes();
        tokio::spawn(async move {
            while changes.changed().await.is_ok() {
                if client.notify_tool_list_changed().await.is_err() {
                    // The client has gone.
                    return;
                }
            }
        });
        Ok(result)
    }

    async fn discover(
        &self,
        request: RequestContext<RoleServer>,
    ) -> Result<DiscoverResult, ErrorData> {
        self.open(Caller::of(&request).program).await;
        let versions = self.supported_protocol_versions().into_owned();
        Ok(DiscoverResult::from_server_info(versions, self.get_info()))
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = self.catalog.changes();
        let notify_of_changes = async {
            while changes.changed().await.is_ok() {
                // The sink refuses a kind of notification that the client has not subscribed to.
                if let Err(error) = subscription.sink().notify_tool_list_changed().await {
                    tracing::debug!("a change to the tools was not notified: {error}");
                }
            }
        };
        self.unless_abandoned(subscription.request_context(), notify_of_changes).await;
        Ok(())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        request: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        // In revision 2026-07-28, this may be the client's first request.
        self.identify_client(Caller::of(&request).program);
        // If the first scan of the tools folder is slow, the client gets only the built-in tools.
        // `LiveCatalog` remembers that, and has the client notified when the scan has ended.
        let catalog = self.catalog.current().await.unwrap_or_default();

        let builtins = Builtin::iter().filter(|tool| self.offers(*tool));
        let mut tools: Vec<Tool> = builtins.map(builtin::listing).collect();
        for Served { tool, .. } in catalog.served.values() {
            let schema = tool.schema.json().clone();
            tools.push(Tool::new(tool.name.clone(), tool.description.clone(), schema));
        }
        tools.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        request: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = tool_call::handle(self, &params.name, request).await?;
        Ok(result.into())
    }

    async fn on_cancelled(
        &self,
        params: CancelledNotificationParam,
        _: NotificationContext<RoleServer>,
    ) {
        // A cancel does not say which conversation its request came from.
        if let Some(request) = &params.request_id {
            self.conversations.visit_all(|conversation| conversation.handle_cancel(request));
        }
    }
}

impl Server {
    /// Whether the client may list and call this built-in tool.
    pub fn offers(&self, tool: Builtin) -> bool {
        tool.is_messaging() || self.options.allow_register
    }

    /// Runs `work`, but drops it and returns `None` as soon as the client has cancelled `request`
    /// or has hung up. `request.ct` is rmcp's token for a cancel, and is also cancelled when the
    /// server stops.
    pub async fn unless_abandoned<T>(
        &self,
        request: &RequestContext<RoleServer>,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            () = request.ct.cancelled() => None,
            () = self.hung_up.cancelled() => None,
            result = work => Some(result),
        }
    }

    /// Does what the opening requests of both generations have in common.
    async fn open(&self, program: String) {
        self.identify_client(program);
        self.conversations.wait_for_first_attempt(CONNECT_BEFORE_OPENING).await;
    }

    /// Tells each conversation the name of the client's program. Only a tool call names a thread.
    fn identify_client(&self, program: String) {
        let caller = Caller { program, thread: None };
        self.conversations.visit_all(|conversation| conversation.identify(&caller));
    }
}
