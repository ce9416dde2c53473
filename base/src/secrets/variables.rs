//! Detects which environment variables hold secrets.

use secrecy::SecretString;

use super::encodings::url_password;

/// The values of `key_variables` and of variables whose names suggest a secret, and the password in
/// any URL, such as a proxy's.
pub fn secrets_in(
    variables: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    key_variables: &[String],
) -> Vec<SecretString> {
    let secret = |name: &str, value: &str| {
        if looks_secret(name) || key_variables.iter().any(|key| key == name) {
            return Some(value.into());
        }
        // `host:80/a@b` would parse as a password too. The slash rules it out.
        url_password(value).filter(|password| !password.contains('/')).map(Into::into)
    };
    variables
        .into_iter()
        .filter_map(|(name, value)| secret(name.as_ref(), value.as_ref()))
        .collect()
}

/// Whether the name of an environment variable suggests that its value is a secret.
pub fn looks_secret(variable_name: &str) -> bool {
    const ANYWHERE: [&str; 6] =
        ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY"];
    const WORDS: [&str; 9] =
        ["KEY", "KEYS", "PASS", "PAT", "AUTH", "AUTHORIZATION", "COOKIE", "DSN", "JWT"];
    // These say where a secret is or what it is called, and masking them would hide plain paths.
    const POINTERS: [&str; 6] = ["_FILE", "_PATH", "_DIR", "_SOCK", "_NAME", "_HELPER"];
    const URLS_WITH_PASSWORDS: [&str; 7] = [
        "DATABASE_URL",
        "DB_URL",
        "REDIS_URL",
        "MONGODB_URI",
        "AMQP_URL",
        "WEBHOOK_URL",
        "CONNECTION_STRING",
    ];

    let name = variable_name.to_ascii_uppercase();
    if POINTERS.iter().any(|suffix| name.ends_with(suffix)) {
        return false;
    }
    ANYWHERE.iter().any(|part| name.contains(part))
        || URLS_WITH_PASSWORDS.iter().any(|suffix| name.ends_with(suffix))
        || name.split(['_', '-']).any(|word| WORDS.contains(&word) || word.ends_with("TOKEN"))
        || name.ends_with("_PWD")
        || name.starts_with("OTEL_") && name.ends_with("_HEADERS")
}
