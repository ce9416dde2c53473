//! What a company puts between orch and a provider: a proxy, and TLS under its own authority.
//! Both listen on loopback and lead nowhere but to the address that they were given.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use super::RUNTIME;

const THIS_MACHINE: &str = "0.0.0.0";

/// Orch uses no proxy for loopback. This spelling of a local address does go to the proxy, yet
/// could lead nowhere else if the proxy were ignored.
pub(crate) fn as_remote(address: SocketAddr) -> String {
    format!("{THIS_MACHINE}:{}", address.port())
}

/// A certificate authority that no machine trusts.
pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for this machine, and its key.
    pub(crate) fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1", THIS_MACHINE].map(String::from)).unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    fn acceptor(&self) -> TlsAcceptor {
        let (certificate, key) = self.issue();
        let chain = vec![certificate.der().clone()];
        #[expect(deprecated, reason = "ring is the only provider that the workspace builds")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()));
        Arc::new(config.unwrap()).into()
    }
}

pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    connections: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Relay {
    /// Speaks TLS, and passes the plain bytes on to `target`.
    pub(crate) fn tls(authority: &Authority, target: SocketAddr) -> Self {
        let acceptor = authority.acceptor();
        Self::listen(move |client| {
            let handshake = acceptor.accept(client);
            async move {
                let mut client = handshake.await?;
                copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await
            }
        })
    }

    /// An HTTP proxy, for tunnels and for plain requests.
    pub(crate) fn proxy(target: SocketAddr) -> Self {
        Self::listen(move |mut client| async move {
            let head = read_head(&mut client).await?;
            let mut upstream = TcpStream::connect(target).await?;
            if head.starts_with(b"CONNECT ") {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            } else {
                upstream.write_all(&head).await?;
            }
            copy_bidirectional(&mut client, &mut upstream).await
        })
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<(u64, u64)>> + Send + 'static,
    {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let connections = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&connections);
        let task = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::SeqCst);
                tokio::spawn(serve(client));
            }
        });
        Self { address, connections, task }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Serves a folder's files over HTTP, as a package registry does.
pub(crate) struct Website(Relay);

impl Website {
    pub(crate) fn of(folder: impl Into<PathBuf>) -> Self {
        let folder: PathBuf = folder.into();
        Self(Relay::listen(move |mut client| {
            let folder = folder.clone();
            async move {
                let head = String::from_utf8_lossy(&read_head(&mut client).await?).into_owned();
                let path = head.split(' ').nth(1).unwrap_or_default().trim_start_matches('/');
                let (status, body) = match std::fs::read(folder.join(path)) {
                    Ok(body) => ("200 OK", body),
                    Err(_) => ("404 Not Found", Vec::new()),
                };
                let length = body.len();
                let head = format!(
                    "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
                );
                client.write_all(&[head.into_bytes(), body].concat()).await.map(|()| (0, 0))
            }
        }))
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.0.address)
    }

    pub(crate) fn requests(&self) -> usize {
        self.0.connections()
    }
}

async fn read_head(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(client.read_u8().await?);
    }
    Ok(head)
}
