//! Tokens of Microsoft Entra. The first source that the environment sets up is the only one tried.

use std::sync::Arc;

use azure_core::credentials::TokenCredential;
use azure_core::http::{ClientOptions, RetryOptions, Transport};
use azure_identity::{
    AzureCliCredential, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions, ManagedIdentityCredential, ManagedIdentityCredentialOptions,
    UserAssignedId, WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use orch_agents::provider::Api;
use reqwest::Url;

use super::{Credential, Issued, explain, github};
use crate::Machine;

const AUTHORITY: &str = "https://login.microsoftonline.com";
/// A managed identity is served by the machine itself, so it takes no proxy.
const THIS_MACHINE: &str = "http://localhost";

pub(super) async fn obtain(api: Api, machine: &Machine) -> Result<Issued, String> {
    let options = |address: &str| -> Result<_, String> {
        let url = Url::parse(address).map_err(|_| "AZURE_AUTHORITY_HOST is not an address")?;
        let transport = Some(Transport::new(Arc::new(machine.http(&url)?)));
        Ok(ClientOptions { transport, retry: RetryOptions::none(), ..Default::default() })
    };
    let authority = machine.variable("AZURE_AUTHORITY_HOST").unwrap_or(AUTHORITY.into());
    let client_id = machine.variable("AZURE_CLIENT_ID");
    let application = machine.variable("AZURE_TENANT_ID").zip(client_id.clone());
    let (secret, file) =
        (machine.variable("AZURE_CLIENT_SECRET"), machine.variable("AZURE_FEDERATED_TOKEN_FILE"));
    let is_managed = machine.variable("IDENTITY_ENDPOINT").is_some()
        || client_id.is_some() && application.is_none();
    let job_token = match (&application, &secret, &file) {
        (Some(_), None, None) if github::is_job(machine) => {
            Some(github::token_file("api://AzureADTokenExchange", machine).await?)
        }
        _ => None,
    };
    let file = file.map(Into::into).or(job_token.as_ref().map(|file| file.path().to_owned()));

    let source: azure_core::Result<Arc<dyn TokenCredential>> = match (application, secret, file) {
        (Some((tenant, client)), Some(secret), _) => {
            let options = ClientSecretCredentialOptions { client_options: options(&authority)? };
            ClientSecretCredential::new(&tenant, client, secret.into(), Some(options))
                .map(|it| it as _)
        }
        (Some((tenant, client)), None, Some(file)) => {
            let options = WorkloadIdentityCredentialOptions {
                credential_options: ClientAssertionCredentialOptions {
                    client_options: options(&authority)?,
                },
                client_id: Some(client),
                tenant_id: Some(tenant),
                token_file_path: Some(file),
            };
            WorkloadIdentityCredential::new(Some(options)).map(|it| it as _)
        }
        (None, Some(_), _) | (None, _, Some(_)) => {
            return Err("AZURE_TENANT_ID or AZURE_CLIENT_ID is not set".into());
        }
        _ if is_managed => {
            let user_assigned_id = client_id.map(UserAssignedId::ClientId);
            let options = ManagedIdentityCredentialOptions {
                user_assigned_id,
                client_options: options(THIS_MACHINE)?,
            };
            ManagedIdentityCredential::new(Some(options)).map(|it| it as _)
        }
        _ => AzureCliCredential::new(None).map(|it| it as _),
    };
    let scope = match api {
        Api::AnthropicMessages => "https://ai.azure.com/.default",
        _ => "https://cognitiveservices.azure.com/.default",
    };
    let token =
        async { source?.get_token(&[scope], None).await }.await.map_err(|error| explain(&error))?;
    let credential = Credential::Token(Credential::bearer(token.token.secret())?);
    Ok(Issued { credential, expires: Some(token.expires_on.into()) })
}
