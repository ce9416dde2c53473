//! The forge's bare repository: its diffs, and git's own HTTP server behind a check of the token.

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use axum::http::Response;

use super::{Answer, Call, Kind, Request, answer, refusal, with};
use crate::support::json;

/// The forge's user for tokens, and the made-up token, in Base64.
const GITHUB_BASIC: &str = "eC1hY2Nlc3MtdG9rZW46bWFkZS11cC1mb3JnZS10b2tlbi01ZDFj";
const GITLAB_BASIC: &str = "b2F1dGgyOm1hZGUtdXAtZm9yZ2UtdG9rZW4tNWQxYw==";

#[derive(Clone)]
pub(crate) struct Remote(pub(crate) String);

pub(super) struct File {
    pub(super) path: String,
    pub(super) old_path: String,
    pub(super) patch: String,
}

impl File {
    /// For a line of the new side that the diff shows: its hunk, and its old number if unchanged.
    pub(super) fn line(&self, wanted: u64) -> Option<(usize, Option<u64>)> {
        self.lines().into_iter().find(|it| it.2 == Some(wanted)).map(|(hunk, old, _)| (hunk, old))
    }

    pub(super) fn removes(&self, line: u64) -> bool {
        self.lines().iter().any(|(_, old, new)| *old == Some(line) && new.is_none())
    }

    /// Each with its hunk, its old number and its new one.
    fn lines(&self) -> Vec<(usize, Option<u64>, Option<u64>)> {
        let (mut lines, mut hunk, mut old, mut new) = (Vec::new(), 0, 0, 0);
        for line in self.patch.lines().filter(|line| !line.starts_with('\\')) {
            let number = |word: usize| {
                let range = line.split(' ').nth(word).unwrap();
                range[1..].split(',').next().unwrap().parse().unwrap()
            };
            if line.starts_with('@') {
                (hunk, old, new) = (hunk + 1, number(1), number(2));
                continue;
            }
            let (is_old, is_new) = (!line.starts_with('+'), !line.starts_with('-'));
            lines.push((hunk, is_old.then_some(old), is_new.then_some(new)));
            (old, new) = (old + u64::from(is_old), new + u64::from(is_new));
        }
        lines
    }
}

impl Remote {
    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
        git.current_dir(&self.0);
        git
    }

    /// `None` if git fails.
    pub(crate) fn ask(&self, args: &[&str]) -> Option<String> {
        let output = self.git().args(args).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        output.status.success().then(|| text.trim_end_matches('\n').to_owned())
    }

    pub(crate) fn tip(&self, branch: &str) -> Option<String> {
        self.ask(&["rev-parse", "--verify", &format!("refs/heads/{branch}")])
    }

    pub(super) fn parents(&self, commit: &str) -> Option<Vec<String>> {
        Some(self.ask(&["rev-parse", &format!("{commit}^@")])?.lines().map(String::from).collect())
    }

    pub(super) fn file(&self, call: &Call, path: &str) -> Answer {
        let text = self.ask(&["show", &format!("{}:{path}", call.query("ref")[0])]);
        text.map_or_else(|| refusal(404, "Not Found"), |text| Response::new(text.into()))
    }

    pub(super) fn diff(&self, request: &Request) -> Vec<File> {
        let range = format!("{}...{}", request.target, request.branch);
        let diff = format!("\n{}", self.ask(&["diff", "-M", &range]).unwrap());
        let file = |section: &str| {
            let (old_path, path) = section.lines().next().unwrap().split_once(" b/").unwrap();
            let patch = section.find("\n@@ ").map_or("", |at| &section[at + 1..]);
            File { path: path.into(), old_path: old_path.into(), patch: patch.into() }
        };
        diff.split("\ndiff --git a/").skip(1).map(file).collect()
    }

    pub(super) fn serve(&self, kind: Kind, is_read_only: bool, path: &str, call: &Call) -> Answer {
        let basic = if kind == Kind::GitHub { GITHUB_BASIC } else { GITLAB_BASIC };
        if !call.has_only(&format!("Basic {basic}")) {
            return with(
                refusal(401, "Bad credentials"),
                "www-authenticate",
                "Basic realm=\"git\"",
            );
        }
        if is_read_only && call.url.as_str().contains("git-receive-pack") {
            return refusal(403, "Write access to repository not granted");
        }
        if let Some(path) = path.strip_prefix("/info/lfs/") {
            return self.serve_large_files(path, call);
        }
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(&call.bytes).and_then(|()| input.rewind()).unwrap();
        let variables = [
            ("GIT_PROJECT_ROOT", self.0.as_str()),
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "bot"),
            ("PATH_INFO", path),
            ("REQUEST_METHOD", call.method.as_str()),
            ("QUERY_STRING", call.url.query().unwrap_or("")),
            ("CONTENT_TYPE", call.header("content-type")),
            ("HTTP_CONTENT_ENCODING", call.header("content-encoding")),
            ("GIT_PROTOCOL", call.header("git-protocol")),
        ];
        let output = self.git().arg("http-backend").envs(variables).stdin(input).output().unwrap();
        let end = output.stdout.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
        let head = String::from_utf8_lossy(&output.stdout[..end]);
        let headers = head.lines().map(|line| line.split_once(": ").unwrap());
        let response = headers.fold(Response::builder(), |response, header| match header {
            ("Status", status) => response.status(&status[..3]),
            (name, value) => response.header(name, value),
        });
        response.body(output.stdout[end + 4..].to_vec().into()).unwrap()
    }

    /// Uploads of Git LFS, which go to `large-file`.
    fn serve_large_files(&self, path: &str, call: &Call) -> Answer {
        let body = match path {
            "objects/batch" => {
                let href = format!("http://{}/acme/app.git/info/lfs/upload", call.header("host"));
                let mut object = call.body["objects"][0].clone();
                object["actions"] = json!({"upload": {"href": href}});
                json!({"objects": [object]})
            }
            "upload" => {
                fs::write(Path::new(&self.0).join("large-file"), &call.bytes).unwrap();
                json!({})
            }
            _ => return refusal(404, "Not Found"),
        };
        with(answer(200, &body), "content-type", "application/vnd.git-lfs+json")
    }
}
