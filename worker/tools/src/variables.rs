//! Completes a workflow's addresses and headers from the environment of the machine that connects.

use std::collections::BTreeMap;

use orch_agents::checkout::CHECKOUT_VARIABLE;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use secrecy::SecretString;

/// Masking these would hide the paths that a server is asked about.
const PLAIN_VARIABLES: [&str; 5] = ["HOME", "PATH", "PWD", "TMPDIR", CHECKOUT_VARIABLE];

/// Replaces `${NAME}` and `${NAME:-default}`, and adds the values to `secrets`. An empty variable
/// counts as missing, since that is what CI makes of a secret that it does not have.
pub(crate) fn expand(
    text: &str,
    variables: &BTreeMap<String, String>,
    secrets: &mut Vec<SecretString>,
) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, opened)) = rest.split_once("${") {
        let (inside, after) =
            opened.split_once('}').ok_or("a `${` is not closed; write `${NAME}`")?;
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
        let value = variables.get(name).map(String::as_str).filter(|it| !it.is_empty());
        secrets.extend(value.filter(|_| !PLAIN_VARIABLES.contains(&name)).map(Into::into));
        let value = value.or(default).ok_or_else(|| {
            format!(
                "the variable {name} is not set or is empty; set it where orch runs, or \
                     write `${{{name}:-default}}`"
            )
        })?;
        expanded.extend([before, value]);
        rest = after;
    }
    Ok(expanded + rest)
}

pub(crate) fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("its `url` is not an http or https URL; correct it")
}

pub(crate) fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let key = name.parse().map_err(|_| format!("`{name}` is not a header's name; correct it"))?;
    let mut value = HeaderValue::from_str(value.trim())
        .map_err(|_| format!("the header {name} holds a control character; remove it"))?;
    value.set_sensitive(true);
    Ok((key, value))
}
