//! The AWS credential chain, and Signature Version 4.

use std::error::Error;
use std::time::{Duration, SystemTime};

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider};
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use bytes::Bytes;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderValue};
use sha2::{Digest, Sha256};

use super::{Credential, Issued, explain, github};
use crate::Machine;

type AnyError = Box<dyn Error + Send + Sync>;

pub(crate) struct Signer {
    credentials: aws_credential_types::Credentials,
    region: String,
    service: String,
}

pub(super) async fn obtain(
    region: &str,
    service: &str,
    machine: &Machine,
) -> Result<Issued, String> {
    let (place, sender) = (Region::new(region.to_owned()), machine.clone());
    let http = http_client_fn(move |settings, _| {
        let timeout = settings.connect_timeout().zip(settings.read_timeout()).map(|(a, b)| a + b);
        SharedHttpConnector::new(Connector { machine: sender.clone(), timeout })
    });
    let config = ProviderConfig::without_region()
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_region(Some(place.clone()))
        .with_http_client(http);
    let has_other_source = ["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"]
        .iter()
        .any(|it| machine.variable(it).is_some());
    let found = match machine.variable("AWS_ROLE_ARN") {
        Some(role_arn) if !has_other_source && github::is_job(machine) => {
            let file = github::token_file("sts.amazonaws.com", machine).await?;
            let session_name = machine.variable("AWS_ROLE_SESSION_NAME").unwrap_or("orch".into());
            let role = StaticConfiguration {
                web_identity_token_file: file.path().into(),
                role_arn,
                session_name,
            };
            let provider = WebIdentityTokenCredentialsProvider::builder().configure(&config);
            provider.static_configuration(role).build().provide_credentials().await
        }
        _ => {
            let chain = DefaultCredentialsChain::builder().configure(config).region(place);
            chain.build().await.provide_credentials().await
        }
    };
    let credentials = found.map_err(|error| explain(&error))?;
    let (expires, region, service) = (credentials.expiry(), region.into(), service.into());
    Ok(Issued { credential: Credential::Aws(Signer { credentials, region, service }), expires })
}

impl Signer {
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        [self.credentials.secret_access_key()].into_iter().chain(self.credentials.session_token())
    }

    /// Adds the signature of a POST to `headers`.
    pub(crate) fn sign(
        &self,
        url: &Url,
        headers: &mut HeaderMap,
        body: &[Bytes],
    ) -> Result<(), AnyError> {
        let digest =
            body.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part)).finalize();
        let body = SignableBody::Precomputed(format!("{digest:x}"));
        let signed =
            headers.iter().filter_map(|(name, it)| Some((name.as_str(), it.to_str().ok()?)));
        let request = SignableRequest::new("POST", url.as_str(), signed, body)?;
        let identity = self.credentials.clone().into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(&self.service)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        for header in sign(request, &params.into())?.into_parts().0.into_parts().0 {
            let mut value = HeaderValue::try_from(header.value())?;
            value.set_sensitive(true);
            headers.insert(header.name(), value);
        }
        Ok(())
    }
}

/// Sends the chain's requests with orch's HTTP client.
#[derive(Clone, Debug)]
struct Connector {
    machine: Machine,
    timeout: Option<Duration>,
}

impl Connector {
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, AnyError> {
        let request =
            request.try_into_http1x()?.map(|body| body.bytes().unwrap_or_default().to_vec());
        let mut request = reqwest::Request::try_from(request)?;
        *request.timeout_mut() = self.timeout;
        let response = self.machine.http(request.url())?.execute(request).await?;
        let mut head = http::Response::builder().status(response.status());
        for (name, value) in response.headers() {
            head = head.header(name, value);
        }
        Ok(head.body(response.bytes().await?.into())?.try_into()?)
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sent = self.clone().send(request);
        HttpConnectorFuture::new(async { sent.await.map_err(ConnectorError::io) })
    }
}
