//! Merges `providers` and `models` field by field: built-in, then user config, then workflow.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use orch_agents::provider::cloud::{self, Cloud};
use orch_agents::provider::{Api, BUILT_IN, Provider, variable};

use super::settings::variable_name;
use super::{Host, Purpose, folder_of, model_entries, script};
use crate::diagnostic::{Diagnostics, Read};
use crate::keys;
use crate::models::Registry;
use crate::reader::Fields;
use crate::yaml::{Content, Entry, Node};

pub(super) fn read(
    user: Option<Fields<'_>>,
    top: Fields<'_>,
    host: &mut Host<'_>,
    report: &mut Diagnostics,
) -> Registry {
    let built_in = BUILT_IN.iter().map(|known| known.name).chain(Cloud::NAMES.iter().copied());
    let built_in = built_in.filter_map(|name| Provider::built_in(name, host.env));
    let mut providers: IndexMap<_, _> = built_in.map(|it| (it.name.clone(), it)).collect();
    let (mut cloud_apis, mut declared) = (BTreeMap::new(), BTreeSet::new());
    let layers = || user.map(|user| (user, true)).into_iter().chain([(top, false)]);
    for (layer, is_user) in layers() {
        for entry in layer.named("providers", report) {
            let folder = if is_user { folder_of(entry.key.path()) } else { Path::new("") };
            let (provider, api) =
                provider(entry, providers.get(&*entry.name).cloned(), folder, host, report);
            cloud_apis.extend(api.map(|api| (provider.name.clone(), api)));
            declared.insert(provider.name.clone());
            providers.insert(provider.name.clone(), provider);
        }
    }
    let is_keyless = |provider: &&Provider| {
        host.purpose != Purpose::Dispatch
            && provider.api_key_command.is_none()
            && provider.identity_on(host.env).is_none()
            && provider.api_key_env.as_ref().is_some_and(|name| variable(host.env, name).is_none())
    };
    let keyless = providers.values().filter(is_keyless);
    let is_federated =
        |it: &&Provider| host.purpose == Purpose::Dispatch || it.identity_on(host.env).is_some();
    let federated = providers.values().filter(is_federated);
    let mut registry = Registry {
        federated: federated.map(|provider| provider.name.clone()).collect(),
        keyless: keyless.map(|provider| provider.name.clone()).collect(),
        providers: providers
            .into_iter()
            .map(|(name, provider)| (name, Arc::new(provider)))
            .collect(),
        listings: BTreeMap::new(),
        routing: BTreeMap::new(),
        cloud_apis,
        declared,
        requires_keys: host.purpose != Purpose::Check,
    };
    for (layer, is_user) in layers() {
        for entry in layer.named("models", report) {
            model_entries::read(entry, is_user, &mut registry, report);
        }
    }
    registry
}

/// The provider, and the `api` that the entry states.
fn provider(
    entry: &Entry,
    lower: Option<Provider>,
    folder: &Path,
    host: &mut Host<'_>,
    report: &mut Diagnostics,
) -> (Provider, Option<Api>) {
    let Entry { name, key, value } = entry;
    let blank = |api| Provider::custom(&**name, api, "");
    if name.is_empty() || name.contains('/') {
        report.push(key.error("a provider's name cannot be empty or contain `/`"));
    }
    let Some(fields) = Fields::of(value, &keys::PROVIDER, report) else {
        return (lower.unwrap_or_else(|| blank(Api::OpenaiChat)), None);
    };
    let api = fields.read("api", report, |node| node.choice("api", keys::APIS));
    let in_cloud =
        fields.read("cloud", report, |node| node.choice::<String>("cloud", Cloud::NAMES));
    // An entry that is whole by itself describes a server of its own, whatever its name.
    let is_whole = api.is_some() && fields.get("base_url").is_some();
    let lower = match in_cloud {
        Some(cloud) => Cloud::provider(name, &cloud, host.env).map(|new| {
            lower.filter(|it| it.cloud.is_some() && it.dialect == new.dialect).unwrap_or(new)
        }),
        None => lower.filter(|lower| lower.cloud.is_none() || !is_whole),
    };
    let mut require = |field: &str, hint: &str| {
        if fields.get(field).is_none() {
            report.push(key.error(format!("the provider `{name}` has no `{field}`")).hint(hint));
        }
    };
    let is_script = |api: Api| api == Api::Script;
    let mut provider = match lower
        .filter(|it| api.is_none_or(|api| is_script(api) == is_script(it.api)))
    {
        Some(lower) => Provider { api: api.unwrap_or(lower.api), ..lower },
        None if api.is_some_and(is_script) => {
            require("file", "name the file that holds its replies");
            blank(Api::Script)
        }
        None => {
            require("api", "most servers speak `api: openai-chat`");
            require("base_url", "add its address, such as `base_url: http://localhost:8000/v1`");
            blank(api.unwrap_or(Api::OpenaiChat))
        }
    };
    let (misplaced, rule): (&[_], _) = match provider.api {
        Api::Script => {
            (&["base_url", "api_key_env", "api_key_command", "cloud", "headers"], "does not apply")
        }
        _ => (&["file"], "applies only"),
    };
    for Entry { name, key, .. } in misplaced.iter().filter_map(|name| fields.entry(name)) {
        report.push(key.error(format!("`{name}` {rule} to `api: script`")).hint("remove it"));
    }
    if is_script(provider.api)
        && let Some(text) = fields.read("file", report, |node| host.open(node, folder))
    {
        provider.script = script::read(&text, report);
    }
    connection(fields, &mut provider, report);
    credentials(fields, &mut provider, report);
    place_in_cloud(fields, provider.cloud.as_mut(), report);
    (provider, api)
}

fn credentials(fields: Fields<'_>, provider: &mut Provider, report: &mut Diagnostics) {
    let key_variable = fields.read("api_key_env", report, |node| match node.content {
        Content::Null => Ok(None),
        _ => variable_name(node.word()?, &node.span).map(Some),
    });
    if let Some(variable) = &key_variable {
        // If a variable that the user has named is not set, that is a mistake. In a cloud, `null`
        // leaves the identity as the only source.
        provider.identity.take_if(|_| variable.is_some() || provider.cloud.is_none());
        (provider.api_key_env, provider.api_key_command) = (variable.clone(), None);
    }
    let command = fields.read("api_key_command", report, |node| match node.word()? {
        "" => Err(node.expected("a command")),
        _ if key_variable.is_some_and(|it| it.is_some()) => Err(node
            .span
            .error("this provider also has `api_key_env`")
            .hint("remove one of the two")),
        command if command.contains("${{") => Err(node
            .span
            .error("`api_key_command` is not a template")
            .hint("use a variable of the environment, as in `$NAME`")),
        command => Ok(command.to_owned()),
    });
    provider.api_key_command = command.or(provider.api_key_command.take());
}

fn place_in_cloud(fields: Fields<'_>, cloud: Option<&mut Cloud>, report: &mut Diagnostics) {
    let mut settings = match cloud {
        Some(Cloud::Bedrock { region }) => vec![("region", region)],
        Some(Cloud::Vertex { project, region }) => vec![("project", project), ("region", region)],
        Some(Cloud::Azure { resource, data_zone, .. }) => {
            vec![("resource", resource), ("data_zone", data_zone)]
        }
        None => Vec::new(),
    };
    let names = [
        ("region", "`bedrock` and `vertex`"),
        ("project", "`vertex`"),
        ("resource", "`azure`"),
        ("data_zone", "`azure`"),
    ];
    for (name, owners) in names {
        let Some(Entry { key, value, .. }) = fields.entry(name) else { continue };
        let read = match value.word() {
            _ if name == "data_zone" => value.choice("data zone", keys::DATA_ZONES),
            Ok(text) if !cloud::is_name(text) => {
                Err(value.expected("a name of letters, digits and `-`"))
            }
            text => text.map(Into::into),
        };
        match settings.iter_mut().find(|(known, _)| *known == name) {
            Some((_, setting)) => **setting = report.keep(read).or(setting.take()),
            None => {
                let error = key.error(format!("`{name}` applies only to {owners}"));
                report.push(error.hint("remove it, or add `cloud` with that name"));
            }
        }
    }
}

fn connection(fields: Fields<'_>, provider: &mut Provider, report: &mut Diagnostics) {
    if let Some(url) = fields.read("base_url", report, base_url) {
        provider.set_base_url(url);
    }
    for entry in fields.named("headers", report) {
        provider.headers.extend(report.keep(header(entry)));
    }
    for (name, limit) in [
        ("requests_per_minute", &mut provider.requests_per_minute),
        ("tokens_per_minute", &mut provider.tokens_per_minute),
        ("max_concurrent", &mut provider.max_concurrent),
    ] {
        *limit = fields.read(name, report, Node::count).or(*limit);
    }
    for (name, timeout) in [
        ("idle_timeout", &mut provider.idle_timeout),
        ("outage_timeout", &mut provider.outage_timeout),
    ] {
        *timeout = fields.read(name, report, Node::duration).unwrap_or(*timeout);
    }
}

pub(super) fn address(node: &Node) -> Read<&str> {
    let url = node.word()?;
    let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    let rest = rest.filter(|rest| !rest.is_empty() && !rest.starts_with(['/', ':']));
    if rest.is_none_or(|rest| rest.contains(char::is_whitespace)) {
        return Err(node.expected("an address that starts with https:// or http://"));
    }
    Ok(url)
}

fn base_url(node: &Node) -> Read<&str> {
    let url = address(node)?.trim_end_matches('/');
    match ["/chat/completions", "/responses", "/messages"].iter().find(|end| url.ends_with(**end)) {
        Some(end) => Err(node
            .span
            .error("`base_url` ends with the API's version")
            .hint(format!("remove `{end}`"))),
        None => Ok(url),
    }
}

pub(super) fn header(Entry { name, key, value }: &Entry) -> Read<(String, String)> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Err(key
            .error(format!("`{name}` is not a header's name"))
            .hint("use letters, digits and `-`"));
    }
    match value.word()? {
        text if text.contains(char::is_control) => Err(value.expected("one line of text")),
        text => Ok((name.to_ascii_lowercase(), text.into())),
    }
}
