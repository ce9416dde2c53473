//! An amount of memory or disk space.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const UNITS: [&str; 5] = ["", "K", "M", "G", "T"];

/// In bytes. As in Docker and systemd, each unit is 1,024 of the one before, however it is spelt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size(pub u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a size; write it like 500MB or 1.5GB")]
pub struct BadSize(String);

impl FromStr for Size {
    type Err = BadSize;

    fn from_str(text: &str) -> Result<Self, BadSize> {
        let upper = text.trim().to_ascii_uppercase();
        let number = upper.trim_end_matches(|c: char| c.is_alphabetic() || c.is_whitespace());
        let unit = upper[number.len()..].trim().trim_end_matches('B').trim_end_matches('I');
        let power = (0..).zip(UNITS).find(|(_, name)| *name == unit);
        let is_plain = number.chars().all(|c| c.is_ascii_digit() || c == '.');
        let bytes = number.parse::<f64>().ok().zip(power).map(|(n, (it, _))| n * 1024_f64.powi(it));
        match bytes {
            Some(bytes) if is_plain && bytes < u64::MAX as f64 => Ok(Self(bytes as u64)),
            _ => Err(BadSize(text.into())),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog(1024).min(UNITS.len() as u32 - 1);
        let tenths = (self.0 as f64 * 10.0 / 1024_f64.powi(power as i32)).round();
        write!(f, "{} {}B", tenths / 10.0, UNITS[power as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let read = ["0", "2k", "3 MiB", "200MB", "1.5Gi"].map(|it| it.parse::<Size>().unwrap());
        assert_eq!(read.map(|it| it.0), [0, 2048, 3 << 20, 200 << 20, 3 << 29]);
        assert_eq!(read.map(|it| it.to_string()), ["0 B", "2 KB", "3 MB", "200 MB", "1.5 GB"]);
        for text in ["", "G", "1,5G", "-1G", "1e3M", "50%", "2 pages", "9999999999T"] {
            assert_eq!(text.parse::<Size>(), Err(BadSize(text.into())));
        }
    }
}
