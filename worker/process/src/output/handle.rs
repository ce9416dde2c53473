//! The names by which a model refers to kept output.

use std::fmt;

use serde::{Deserialize, Serialize};

const ARCHIVE: &str = "history";
const COMMAND: &str = "cmd_";
const TEXT: &str = "out_";
const WEB: &str = "web_";
const DIGITS: usize = 12;

/// Always a plain file name, so no handle can lead out of its session's folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Handle(String);

impl Handle {
    pub fn archive() -> Self {
        Self(ARCHIVE.to_owned())
    }

    pub(super) fn for_command() -> Self {
        Self(format!("{COMMAND}{:0DIGITS$x}", fastrand::u64(..1 << (4 * DIGITS))))
    }

    pub(super) fn for_text(text: &str) -> Self {
        Self::digest(TEXT, text)
    }

    pub(super) fn for_web(text: &str) -> Self {
        Self::digest(WEB, text)
    }

    fn digest(prefix: &str, text: &str) -> Self {
        Self(format!("{prefix}{}", &blake3::hash(text.as_bytes()).to_hex()[..DIGITS]))
    }

    /// The handle of the text from the web that `shown` is a page of. It is the same for all pages.
    pub fn of_web_page(shown: &str) -> Option<Self> {
        Self::parse(shown.strip_prefix('[')?.split(' ').next()?).filter(Self::is_web)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let digits = [COMMAND, TEXT, WEB].into_iter().find_map(|prefix| text.strip_prefix(prefix));
        let is_id = |id: &str| id.len() == DIGITS && id.bytes().all(|b| b.is_ascii_hexdigit());
        (text == ARCHIVE || digits.is_some_and(is_id)).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn is_archive(&self) -> bool {
        self.0 == ARCHIVE
    }

    pub(super) fn is_web(&self) -> bool {
        self.0.starts_with(WEB)
    }

    pub(super) fn is_command(&self) -> bool {
        self.0.starts_with(COMMAND)
    }
}

impl TryFrom<String> for Handle {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("`{text}` is not a handle"))
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
