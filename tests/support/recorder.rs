//! An HTTP server on loopback that keeps each request, and answers as the test says.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use super::RUNTIME;

#[derive(Clone, Debug)]
pub(crate) struct Received {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

pub(crate) struct Recorder {
    pub(crate) address: SocketAddr,
    received: Arc<Mutex<Vec<Received>>>,
    _task: AbortOnDropHandle<io::Result<()>>,
}

impl Received {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// A field of its query or of its form.
    pub(crate) fn field(&self, name: &str) -> String {
        let places = [self.uri.query().unwrap_or("").as_bytes(), &self.body];
        let mut pairs = places.into_iter().flat_map(url::form_urlencoded::parse);
        pairs.find(|(key, _)| key == name).map_or(String::new(), |(_, value)| value.into())
    }
}

impl Recorder {
    pub(crate) fn start<F: Future<Output = Response> + Send + 'static>(
        answer: impl Fn(Received) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let received = Arc::<Mutex<Vec<_>>>::default();
        let kept = Arc::clone(&received);
        let handler = move |method, uri, headers, body| {
            let request = Received { method, uri, headers, body };
            kept.lock().unwrap().push(request.clone());
            answer(request)
        };
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let task = RUNTIME
            .spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        Self { address, received, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}
