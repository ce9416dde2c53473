//! A key from `api_key_command`.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use orch_base::text::{abridge, one_line};
use serde_json::Value;
use tokio::process::Command;

use super::{Credential, Issued};
use crate::Machine;

/// Servers refuse a longer header.
const MAX_KEY_BYTES: usize = 16 << 10;

pub(super) async fn run(command: &str, machine: &Machine) -> Result<Issued, String> {
    let context =
        machine.command_context.as_ref().ok_or("there is no trusted folder to run it in")?;
    let mut shell = Command::new("bash");
    shell
        .args(["-o", "pipefail", "-c", command])
        .current_dir(&context.folder)
        .envs(&context.variables);
    let output = shell.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.map_err(|error| format!("bash cannot start ({error})"))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let key = printed.trim();
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        // A script that traces its commands repeats the key there.
        let said =
            key.split_whitespace().fold(said.into_owned(), |said, word| said.replace(word, "***"));
        let said = one_line(&said);
        return Err(format!("it ended with {}: {}", output.status, abridge(&said, 400)));
    }
    if key.is_empty() {
        return Err("it printed nothing".into());
    }
    if key.len() > MAX_KEY_BYTES || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("it printed more than a key, such as a second line".into());
    }
    Ok(Issued { credential: Credential::Key(key.into()), expires: expiry_of(key) })
}

/// A JSON web token states its own.
fn expiry_of(token: &str) -> Option<SystemTime> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}
