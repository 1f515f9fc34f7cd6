//! The controller's connections to the API server. With kube's own settings, each watch that ever had a burst of events
//! keeps a buffer of 400 KiB, and every connection of a busy spell stays open.

use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

/// It also limits a reply's headers, of which the API server's warnings take at most 4 KiB.
const MAX_BUFFER_BYTES: usize = 32 * 1024;
const MAX_IDLE_CONNECTIONS: usize = 8;

/// A client that never tries again, since a hidden retry would send a write long after the step that decided on it.
pub fn client(mut config: Config) -> kube::Result<Client> {
    // Only kube's own builder makes the tunnel through a proxy.
    if config.proxy_url.is_some() {
        config.default_retry = false;
        return config.try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let pool = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        .http1_max_buf_size(MAX_BUFFER_BYTES)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, config.default_namespace))
}
