//! Finds the files that hold a provider's credentials.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

/// The real paths of the files that `key_variables` name, and of the tokens that those refer to.
pub fn credential_files(variables: &[(String, String)], key_variables: &[String]) -> Vec<PathBuf> {
    let file = |name: &str| fs::canonicalize(name.trim()).ok().filter(|path| path.is_file());
    // Google's file for workload identity only says where the job's token is.
    let token_of = |path: &PathBuf| {
        let account: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        file(account["credential_source"]["file"].as_str()?)
    };
    let keys = variables.iter().filter(|(name, _)| key_variables.contains(name));
    let named = keys.filter_map(|(_, value)| file(value));
    named.flat_map(|path| token_of(&path).into_iter().chain([path])).collect()
}
