//! A resource metrics API for the real HorizontalPodAutoscaler controller: a TLS server, an
//! ExternalName Service and an APIService. Each namespace's load is spread evenly over its pods.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex, Once};

use serde_json::{Value, json};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::namespace::lab;
use super::run;
use super::server::{Reply, Request, serve};

const GROUP: &str = "/apis/metrics.k8s.io/v1beta1";
/// What an autoscaler is to aim at for each pod.
pub const TARGET_KIB: u64 = 1200;

static LOADS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

/// From now on, the namespace has work for this many pods.
pub fn set_load(namespace: &str, pods: u64) {
    static STARTED: Once = Once::new();
    LOADS.lock().unwrap().insert(namespace.into(), pods);
    STARTED.call_once(start);
}

fn kubectl(arguments: &str, input: &str) -> String {
    run(Command::new("kubectl").args(arguments.split(' ')), input).ok()
}

fn answer(request: &Request) -> Reply {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let body = match path.strip_prefix(GROUP).map(|rest| rest.split('/').collect::<Vec<_>>()).as_deref() {
        Some([""]) => {
            let pods = json!({"name": "pods", "singularName": "", "namespaced": true, "kind": "PodMetrics", "verbs": ["get", "list"]});
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "metrics.k8s.io/v1beta1", "resources": [pods]})
        }
        Some(["", "namespaces", namespace, "pods"]) => usage(namespace, query),
        _ => return Reply::new(404, ""),
    };
    Reply { headers: vec![("content-type", "application/json".into())], ..Reply::new(200, body) }
}

fn usage(namespace: &str, query: &str) -> Value {
    let all: Value =
        serde_json::from_str(&kubectl(&format!("get --raw /api/v1/namespaces/{namespace}/pods"), "")).unwrap();
    let pods: Vec<&Value> =
        all["items"].as_array().unwrap().iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect();
    let each = LOADS.lock().unwrap().get(namespace).unwrap_or(&0) * TARGET_KIB / pods.len().max(1) as u64;
    let selector =
        url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "labelSelector").unwrap_or_default().1;
    let is_selected = |pod: &&&Value| {
        selector
            .split(',')
            .filter_map(|pair| pair.split_once('='))
            .all(|(key, value)| pod["metadata"]["labels"][key] == value)
    };
    let item = |pod: &&Value| {
        let containers = json!([{"name": "web", "usage": {"memory": format!("{each}Ki")}}]);
        let now = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap().to_string();
        json!({"metadata": {"name": pod["metadata"]["name"], "namespace": namespace}, "timestamp": now, "window": "1s", "containers": containers})
    };
    json!({"kind": "PodMetricsList", "apiVersion": "metrics.k8s.io/v1beta1", "metadata": {}, "items": pods.iter().filter(is_selected).map(item).collect::<Vec<_>>()})
}

fn start() {
    let (plain, listener) = (serve(answer), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (certificate, key) =
        (CertificateDer::from_pem_file(lab("pki/api.crt")), PrivateKeyDer::from_pem_file(lab("pki/api.key")));
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.unwrap()], key.unwrap());
    let (acceptor, port) =
        (tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap())), listener.local_addr().unwrap().port());
    listener.set_nonblocking(true).unwrap();
    let relay = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            let (secure, server) =
                (acceptor.accept(stream), tokio::net::TcpStream::connect(plain.replace("http://", "")));
            tokio::spawn(async { tokio::io::copy_bidirectional(&mut secure.await?, &mut server.await?).await });
        }
    };
    std::thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(relay));

    let place = json!({"name": "metrics", "namespace": "kube-system"});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": place, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "insecureSkipTLSVerify": true, "service": {"name": "metrics", "namespace": "kube-system", "port": port},
    });
    let api = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": spec});
    kubectl("apply -f -", &json!({"apiVersion": "v1", "kind": "List", "items": [service, api]}).to_string());
    kubectl("wait apiservice/v1beta1.metrics.k8s.io --for condition=Available --timeout 2m", "");
}
