//! Stdio that says at once when the client has gone. rmcp would first wait 5 s for open calls.

use rmcp::RoleServer;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio_util::sync::CancellationToken;

/// Cancels `hung_up` when stdin ends or stdout cannot be written.
pub fn stdio(hung_up: CancellationToken) -> impl Transport<RoleServer> + 'static {
    let (stdin, stdout) = rmcp::transport::stdio();
    Watched { inner: AsyncRwTransport::new(stdin, stdout), hung_up }
}

struct Watched<T> {
    inner: T,
    hung_up: CancellationToken,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Watched<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let (sending, hung_up) = (self.inner.send(message), self.hung_up.clone());
        async move { sending.await.inspect_err(|_| hung_up.cancel()) }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let message = self.inner.receive().await;
        if message.is_none() {
            self.hung_up.cancel();
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
