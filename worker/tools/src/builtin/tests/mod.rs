//! The tools are called as a session calls them, on real files.

mod confinement;
mod dispatch;
mod editing;
mod fuzz;
mod hashline;
mod history;
mod patch;
mod reading;
mod searching;
mod secrets;

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::*;

const SECRET: &str = "made-up-secret-5d41402abc4b";

/// A worktree at `tree/` in a folder of its own, so that a test can put files outside it.
struct Fixture {
    dir: TempDir,
    toolbox: Toolbox,
}

impl Fixture {
    fn new(files: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("tree")).unwrap();
        let toolbox = Toolbox::new(setup(&dir, &Permissions::default())).unwrap();
        let fixture = Self { dir, toolbox };
        files.iter().for_each(|(path, content)| fixture.put(path, content));
        fixture
    }

    fn with_rules(self, allow: &[&str], deny: &[&str]) -> Self {
        let permissions = permissions(allow, deny);
        Self { toolbox: Toolbox::new(setup(&self.dir, &permissions)).unwrap(), ..self }
    }

    fn with_format(self, format: EditFormat) -> Self {
        Self { toolbox: self.toolbox.with_edit_format(format), ..self }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.dir.path().join("tree").join(path)
    }

    fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn link(&self, path: &str, target: impl AsRef<std::path::Path>) {
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    fn text(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    async fn call_within(&self, name: &str, arguments: &str, limit: usize) -> Called {
        let call = ToolCall { id: "1".into(), name: name.into(), arguments: arguments.into() };
        let called = self.toolbox.call(&call, limit, &CancellationToken::new()).await;
        let text = &called.result.text;
        assert!(!text.contains(SECRET) && text.chars().count() <= limit.min(TEXT_LIMIT), "{text}");
        if name != Tool::Bash.name() {
            assert!(!text.contains(self.dir.path().to_str().unwrap()), "{text}");
        }
        called
    }

    async fn call(&self, tool: Tool, arguments: Value) -> Called {
        self.call_within(tool.name(), &arguments.to_string(), usize::MAX).await
    }

    async fn ok(&self, tool: Tool, arguments: Value) -> String {
        let result = self.call(tool, arguments).await.result;
        assert!(!result.is_error, "{}", result.text);
        result.text
    }

    async fn refused(&self, verdict: Verdict, tool: Tool, arguments: Value) -> String {
        let called = self.call(tool, arguments.clone()).await;
        let text = called.result.text;
        assert!(called.result.is_error && called.verdict == verdict, "{tool} {arguments}: {text}");
        assert!(matches!(called.touched, Touched::Nothing));
        text
    }

    async fn fails(&self, tool: Tool, arguments: Value) -> String {
        self.refused(Verdict::Ran, tool, arguments).await
    }
}

fn setup<'a>(dir: &TempDir, permissions: &'a Permissions) -> Setup<'a> {
    let masker = Masker::new([SECRET.into()]);
    Setup {
        alias: None,
        root: dir.path().join("tree"),
        tracked: None,
        tier: Tier::All,
        only: None,
        permissions,
        paths: Vec::new(),
        outputs: Outputs::new(dir.path().join("outputs"), masker.clone()),
        masker,
        shell: None,
    }
}

fn permissions(allow: &[&str], deny: &[&str]) -> Permissions {
    let parse = |rules: &[&str]| rules.iter().map(|rule| rule.parse().unwrap()).collect();
    Permissions { allow: parse(allow), deny: parse(deny) }
}

fn edit(path: &str, old: &str, new: &str) -> Value {
    json!({"path": path, "edits": [{"old": old, "new": new}]})
}

/// For a property, which cannot be async itself.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// The made-up body line of a private key.
const KEY_LINE: &str = "bWFkZSB1cCBmb3IgYSB0ZXN0LCBhbmQgbm90IHBhcnQgb2YgYW55IHJlYWwga2V5";

fn private_key(lines: usize) -> String {
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} PRIVATE KEY-----\n"));
    begin + &format!("{KEY_LINE}\n").repeat(lines) + &end
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
