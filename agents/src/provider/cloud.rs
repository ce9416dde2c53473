//! The clouds that offer other vendors' models. There, a model's name decides its API and address.

use serde::{Deserialize, Serialize};
use url::Url;

use super::{Api, Dialect, Env, Provider, variable};

const AZURE_OPENAI_KEY: &str = "AZURE_OPENAI_API_KEY";
const FOUNDRY_KEY: &str = "ANTHROPIC_FOUNDRY_API_KEY";
const AZURE_DOMAINS: [&str; 3] =
    [".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com"];

/// A provider's place in a cloud. A setting that is missing is an error once a model needs it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cloud {
    Bedrock { region: Option<String> },
    Vertex { project: Option<String>, region: Option<String> },
    Azure { resource: Option<String>, data_zone: Option<String>, variables: AzureVariables },
}

/// What the environment says. OpenAI's tools and Anthropic's each have variables of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AzureVariables {
    openai_endpoint: Option<String>,
    foundry_resource: Option<String>,
    has_foundry_key: bool,
}

/// Where credentials come from when there is no key. They expire, and are renewed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    /// The AWS credential chain. A signature names its region and its service.
    Aws {
        region: String,
        service: String,
    },
    /// Google's application default credentials.
    Google,
    Entra,
    /// Anthropic's workload identity federation.
    Anthropic,
}

impl Identity {
    /// With it, a job of GitHub Actions can ask for an identity token at any time.
    pub const GITHUB_VARIABLE: &str = "ACTIONS_ID_TOKEN_REQUEST_TOKEN";
    /// Without it, Anthropic's workload identity is not in use.
    pub const ANTHROPIC_RULE_VARIABLE: &str = "ANTHROPIC_FEDERATION_RULE_ID";

    /// The variables that hold its secrets, or that name a file of them.
    pub fn secret_variables(&self) -> &'static [&'static str] {
        match self {
            Self::Aws { .. } => &[
                "AWS_ACCESS_KEY_ID",
                "AWS_SECRET_ACCESS_KEY",
                "AWS_SESSION_TOKEN",
                "AWS_WEB_IDENTITY_TOKEN_FILE",
                "AWS_SHARED_CREDENTIALS_FILE",
                "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
                Self::GITHUB_VARIABLE,
            ],
            Self::Google => &[
                "GOOGLE_APPLICATION_CREDENTIALS",
                "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE",
                "GOOGLE_GHA_CREDS_PATH",
                Self::GITHUB_VARIABLE,
            ],
            Self::Entra => &[
                AZURE_OPENAI_KEY,
                FOUNDRY_KEY,
                "AZURE_CLIENT_SECRET",
                "AZURE_FEDERATED_TOKEN_FILE",
                "IDENTITY_HEADER",
                Self::GITHUB_VARIABLE,
            ],
            Self::Anthropic => &[
                "ANTHROPIC_IDENTITY_TOKEN",
                "ANTHROPIC_IDENTITY_TOKEN_FILE",
                Self::GITHUB_VARIABLE,
            ],
        }
    }
}

/// What a cloud's provider lacks, and how to give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingSetting {
    pub key: &'static str,
    pub variable: &'static str,
}

impl Cloud {
    pub const NAMES: &[&str] = &["bedrock", "vertex", "azure"];

    /// A provider in the cloud called `cloud`, set up from the variables of the vendors' own tools.
    pub fn provider(name: &str, cloud: &str, env: Env<'_>) -> Option<Provider> {
        let first = |names: &[&str]| names.iter().find_map(|name| variable(env, name));
        let provider = Provider::custom(name, Api::OpenaiChat, "");
        let (cloud, dialect, identity, key) = match cloud {
            "bedrock" => {
                let region = first(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
                let identity = Identity::Aws { region: String::new(), service: String::new() };
                let key = Some("AWS_BEARER_TOKEN_BEDROCK");
                (Self::Bedrock { region }, Dialect::Bedrock, identity, key)
            }
            "vertex" => {
                let project = first(&["ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"]);
                let region = first(&["CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"]);
                (Self::Vertex { project, region }, Dialect::Vertex, Identity::Google, None)
            }
            "azure" => {
                let variables = AzureVariables {
                    openai_endpoint: first(&["AZURE_OPENAI_ENDPOINT"]),
                    foundry_resource: first(&["ANTHROPIC_FOUNDRY_RESOURCE"]),
                    has_foundry_key: first(&[FOUNDRY_KEY]).is_some(),
                };
                let has_only_foundry =
                    variables.has_foundry_key && first(&[AZURE_OPENAI_KEY]).is_none();
                let key = Some(if has_only_foundry { FOUNDRY_KEY } else { AZURE_OPENAI_KEY });
                let cloud = Self::Azure { resource: None, data_zone: None, variables };
                (cloud, Dialect::Azure, Identity::Entra, key)
            }
            _ => return None,
        };
        let (cloud, identity, api_key_env) = (Some(cloud), Some(identity), key.map(Into::into));
        Some(Provider { cloud, dialect, identity, api_key_env, ..provider })
    }

    /// The first setting that is absent, or that could not be part of an address.
    pub fn missing_setting(&self, has_base_url: bool) -> Option<MissingSetting> {
        let needed = match self {
            Self::Bedrock { region } => vec![(region, "region", "AWS_REGION")],
            Self::Vertex { project, region } => vec![
                (project, "project", "GOOGLE_CLOUD_PROJECT"),
                (region, "region", "GOOGLE_CLOUD_LOCATION"),
            ],
            Self::Azure { .. } if has_base_url => Vec::new(),
            Self::Azure {
                resource: None,
                variables: AzureVariables { openai_endpoint, foundry_resource, .. },
                ..
            } => match (openai_endpoint, foundry_resource) {
                (Some(_), None) => Vec::new(),
                (None, None) => vec![(foundry_resource, "resource", "AZURE_OPENAI_ENDPOINT")],
                (_, Some(_)) => vec![(foundry_resource, "resource", "ANTHROPIC_FOUNDRY_RESOURCE")],
            },
            Self::Azure { resource, .. } => vec![(resource, "resource", "AZURE_OPENAI_ENDPOINT")],
        };
        let mut missing = needed.into_iter().filter(|it| !it.0.as_deref().is_some_and(is_name));
        missing.next().map(|(_, key, variable)| MissingSetting { key, variable })
    }

    /// `provider` as `model` is called there. `api` is the one that the user has stated.
    pub fn serving(&self, provider: &Provider, api: Option<Api>, model: &str) -> Provider {
        let model = model.to_ascii_lowercase();
        let usual = match self {
            _ if model.contains("claude") => Api::AnthropicMessages,
            Self::Bedrock { .. } if model.contains("openai.") && !model.contains("gpt-oss") => {
                Api::OpenaiResponses
            }
            Self::Azure { .. } => Api::OpenaiResponses,
            Self::Bedrock { .. } | Self::Vertex { .. } => Api::OpenaiChat,
        };
        let mut provider = Provider { api: api.unwrap_or(usual), ..provider.clone() };
        let is_messages = provider.api == Api::AnthropicMessages;
        let vendor_path = if is_messages { "/anthropic/v1" } else { "/openai/v1" };
        let text = |setting: &Option<String>| setting.clone().unwrap_or_default();
        let (host, path, below) = match self {
            Self::Bedrock { region } => {
                let (region, on_mantle) = (text(region), is_on_mantle(&provider, &model));
                let service = if on_mantle { "bedrock-mantle" } else { "bedrock" };
                if let Some(identity) = &mut provider.identity {
                    *identity = Identity::Aws { region: region.clone(), service: service.into() };
                }
                let host = match on_mantle {
                    true => format!("bedrock-mantle.{region}.api.aws"),
                    false => format!("bedrock-runtime.{region}.amazonaws.com"),
                };
                let is_open_model = on_mantle && usual == Api::OpenaiChat && !is_messages;
                (host, if is_open_model { "/v1" } else { vendor_path }, String::new())
            }
            Self::Vertex { project, region } => {
                let (project, region) = (text(project), text(region));
                let host = match region.as_str() {
                    "global" => "aiplatform.googleapis.com".into(),
                    "us" | "eu" => format!("aiplatform.{region}.rep.googleapis.com"),
                    _ => format!("{region}-aiplatform.googleapis.com"),
                };
                let end =
                    if is_messages { "publishers/anthropic/models" } else { "endpoints/openapi" };
                (host, "/v1", format!("/projects/{project}/locations/{region}/{end}"))
            }
            Self::Azure { resource, variables, .. } => {
                let AzureVariables { openai_endpoint, foundry_resource, has_foundry_key } =
                    variables;
                // Without an identity, the user has named the key's variable.
                if is_messages && *has_foundry_key && provider.identity.is_some() {
                    provider.api_key_env.iter_mut().for_each(|key| *key = FOUNDRY_KEY.into());
                }
                let own = resource.clone().or(foundry_resource
                    .clone()
                    .filter(|_| is_messages || openai_endpoint.is_none()));
                let resource = own.or_else(|| azure_resource(openai_endpoint.as_ref()?));
                if resource.is_none() && provider.base_url.is_empty() {
                    provider.set_base_url(text(openai_endpoint));
                }
                let domain = AZURE_DOMAINS[usize::from(is_messages)];
                (format!("{}{domain}", text(&resource)), vendor_path, String::new())
            }
        };
        // A private endpoint has a host of its own, and the usual paths.
        let stated = &provider.base_url;
        provider.base_url = match Url::parse(stated) {
            _ if stated.is_empty() => format!("https://{host}{path}{below}"),
            Ok(url) if url.path() == "/" => format!("{stated}{path}{below}"),
            _ => format!("{stated}{below}"),
        };
        provider
    }
}

/// Whether it can be a region, a project or a resource.
pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Bedrock has two hosts. Mantle takes plain names such as `anthropic.claude-sonnet-5-5`, and the
/// runtime takes inference profiles, versioned names and ARNs.
pub(crate) fn is_on_mantle(provider: &Provider, model: &str) -> bool {
    const PROFILES: [&str; 9] = ["global", "us", "eu", "apac", "au", "jp", "ca", "in", "us-gov"];
    let is_profile = model.split_once('.').is_some_and(|(prefix, _)| PROFILES.contains(&prefix));
    let names = |host| provider.base_url.contains(host);
    names("bedrock-mantle") || !(names("bedrock-runtime") || is_profile || model.contains(':'))
}

fn azure_resource(endpoint: &str) -> Option<String> {
    let url = Url::parse(endpoint).ok()?;
    AZURE_DOMAINS.iter().find_map(|domain| url.host_str()?.strip_suffix(domain)).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(cloud: &str, variables: &str, model: &str) -> String {
        let env = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        };
        let provider = Cloud::provider(cloud, cloud, &env).unwrap();
        let served = provider.cloud.as_ref().unwrap().serving(&provider, None, model);
        format!("{:?} {}", served.api, served.base_url)
    }

    #[test]
    fn a_models_name_decides_its_api_and_address() {
        let (aws, azure) =
            ("AWS_REGION=eu-west-1", "AZURE_OPENAI_ENDPOINT=https://a.openai.azure.com/");
        #[rustfmt::skip]
        let cases = [
            ("bedrock", aws, "eu.anthropic.claude-sonnet-5-5", "AnthropicMessages https://bedrock-runtime.eu-west-1.amazonaws.com/anthropic/v1"),
            ("bedrock", aws, "anthropic.claude-sonnet-5-5", "AnthropicMessages https://bedrock-mantle.eu-west-1.api.aws/anthropic/v1"),
            ("bedrock", aws, "global.openai.gpt-6.1-sol", "OpenaiResponses https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1"),
            ("bedrock", aws, "openai.gpt-6.1-sol", "OpenaiResponses https://bedrock-mantle.eu-west-1.api.aws/openai/v1"),
            ("bedrock", aws, "openai.gpt-oss-120b", "OpenaiChat https://bedrock-mantle.eu-west-1.api.aws/v1"),
            ("bedrock", aws, "openai.gpt-oss-120b-1:0", "OpenaiChat https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1"),
            ("vertex", "GOOGLE_CLOUD_PROJECT=p CLOUD_ML_REGION=eu", "claude-sonnet-5-5", "AnthropicMessages https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers/anthropic/models"),
            ("vertex", "GOOGLE_CLOUD_PROJECT=p CLOUD_ML_REGION=global", "gemini-3.8-flash", "OpenaiChat https://aiplatform.googleapis.com/v1/projects/p/locations/global/endpoints/openapi"),
            ("vertex", "GOOGLE_CLOUD_PROJECT=p CLOUD_ML_REGION=us-east5", "gemini-3.8-flash", "OpenaiChat https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/endpoints/openapi"),
            ("azure", azure, "gpt-6.1-sol", "OpenaiResponses https://a.openai.azure.com/openai/v1"),
            ("azure", azure, "claude-sonnet-5-5", "AnthropicMessages https://a.services.ai.azure.com/anthropic/v1"),
            ("azure", "AZURE_OPENAI_ENDPOINT=https://ai.example.com/ ANTHROPIC_FOUNDRY_RESOURCE=b", "claude-sonnet-5-5", "AnthropicMessages https://b.services.ai.azure.com/anthropic/v1"),
            ("azure", "AZURE_OPENAI_ENDPOINT=https://ai.example.com/", "gpt-6.1-sol", "OpenaiResponses https://ai.example.com/openai/v1"),
        ];
        for (cloud, variables, model, expected) in cases {
            assert_eq!(address(cloud, variables, model), expected);
        }
    }
}
