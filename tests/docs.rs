//! The manual: its workflows load, its links lead somewhere, and it names every key.
//!
//! A block fenced as `yaml` is a workflow, some of its top-level keys, some keys of a task, or, if
//! it starts with `# replies.yaml`, a script. Other programs' files are fenced as `yml`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use orch_workflows::{Host, Overrides, Purpose, SourceFile, Sources, compile, read_yaml, schema};
use regex::Regex;

use crate::support::*;

struct Page {
    path: PathBuf,
    /// The lines outside code blocks.
    prose: String,
    /// Each code block's language and text.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let mut page = Self { path: path.into(), prose: String::new(), blocks: Vec::new() };
        for (index, part) in format!("\n{text}").split("\n```").enumerate() {
            match part.split_once('\n').filter(|_| index % 2 == 1) {
                Some((language, code)) => page.blocks.push((language.into(), code.into())),
                None => page.prose += part,
            }
        }
        page
    }

    /// As GitHub makes them from headings.
    fn anchors(&self) -> Vec<String> {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        let anchor = |heading: &str| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        };
        headings.map(anchor).collect()
    }

    fn links(&self) -> Vec<&str> {
        let link = Regex::new(r"`[^`]*`|\]\(([^)\s]+)\)").unwrap();
        let targets = link.captures_iter(&self.prose).filter_map(|it| Some(it.get(1)?.as_str()));
        targets.filter(|target| !target.contains("://")).collect()
    }

    fn code(&self) -> impl Iterator<Item = &str> {
        let spans = self.prose.split('`').skip(1).step_by(2);
        spans.chain(self.blocks.iter().map(|(_, code)| code.as_str()))
    }
}

fn pages() -> Vec<Page> {
    let mut paths = Vec::from(
        ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|it| source_root().join(it)),
    );
    let mut folders = Vec::from(["docs", "examples"].map(|name| source_root().join(name)));
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            match path.extension() {
                _ if path.is_dir() => folders.push(path),
                Some(extension) if extension == "md" => paths.push(path),
                _ => {}
            }
        }
    }
    paths.iter().map(|path| Page::read(path)).collect()
}

fn file(path: &str, text: &str) -> SourceFile {
    SourceFile { path: path.into(), bytes: text.into() }
}

/// What `orch validate` would refuse in a block, once a fragment is made whole.
fn mistakes_in(block: &str) -> Result<(), String> {
    let keys = read_yaml(&file("block", block)).map_err(|errors| errors.to_string())?;
    let is_top = |key: &String| schema()["properties"].get(key).is_some() || key.starts_with("x-");
    let (workflow, script) = match keys.as_object().ok_or("it is not a map")? {
        _ if block.starts_with("# replies.yaml") => (
            "providers: {s: {api: script, file: f}}\ntasks: {t: {prompt: Go, model: s/m}}".into(),
            block,
        ),
        keys if keys.contains_key("tasks") => (block.to_owned(), "sessions: []"),
        keys if keys.keys().all(is_top) => {
            (format!("{block}\ntasks: {{t: {{prompt: Go}}}}"), "sessions: []")
        }
        _ => (format!("tasks:\n t:\n  prompt: Go\n  {}", block.replace('\n', "\n  ")), ""),
    };
    let sources = Sources {
        workflow: file("block", &workflow),
        user_config: None,
        agent_files: Vec::new(),
        inputs: None,
    };
    let host = Host { read: &mut |_| Ok(script.into()), env: &|_| None, purpose: Purpose::Check };
    compile(&sources, &Overrides::default(), host).map(drop).map_err(|errors| errors.to_string())
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn every_workflow_loads() {
    for wrong in
        ["tasks: {t: {promt: Go}}", "sandbox: {net: true}", "path: src", "# replies.yaml\na: b"]
    {
        assert!(mistakes_in(wrong).is_err(), "{wrong}");
    }
    assert_none(pages().iter().flat_map(|page| {
        let blocks = page.blocks.iter().filter(|(language, _)| language == "yaml");
        let mistakes = blocks.filter_map(|(_, block)| mistakes_in(block).err());
        mistakes.map(|mistake| format!("{}: {mistake}", page.path.display()))
    }));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    assert_none(pages().iter().flat_map(|page| {
        let is_broken = |link: &&str| {
            let (name, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if name.is_empty() { page.path.clone() } else { page.path.with_file_name(name) };
            !target.exists()
                || !anchor.is_empty() && !Page::read(&target).anchors().contains(&anchor.into())
        };
        let broken = page.links().into_iter().filter(is_broken);
        broken.map(|link| format!("{}: {link}", page.path.display()))
    }));
}

#[test]
fn the_readme_links_every_page() {
    let readme = Page::read(&source_root().join("README.md"));
    let links = pages()
        .into_iter()
        .map(|it| it.path.strip_prefix(source_root()).unwrap().display().to_string());
    assert_none(
        links.filter(|link| link.starts_with("docs/") && !readme.links().contains(&&**link)),
    );
}

#[test]
fn every_key_of_the_schema_is_mentioned() {
    fn keys(schema: &Value) -> Vec<String> {
        match schema {
            Value::Array(choices) => choices.iter().flat_map(keys).collect(),
            Value::Object(parts) => {
                let own = schema["properties"].as_object().into_iter().flat_map(|it| it.keys());
                own.cloned().chain(parts.values().flat_map(keys)).collect()
            }
            _ => Vec::new(),
        }
    }
    let (pages, keys) = (pages(), BTreeSet::from_iter(keys(&schema())));
    let code = pages.iter().flat_map(Page::code);
    let words: BTreeSet<_> =
        code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_')).collect();

    assert!(keys.contains("changed_since"), "{keys:?}");
    assert_none(keys.into_iter().filter(|key| !words.contains(key.as_str())));
}

/// Its `sh` blocks run as one script, and a `yaml` block that starts with `# FILE` is saved there.
#[test]
fn the_tutorial_works_to_its_end() {
    let page = Page::read(&source_root().join("docs/tutorial.md"));
    let mut script =
        format!("orch() {{ {} \"$@\" || echo \"exit $?\"; }}\n", env!("CARGO_BIN_EXE_orch"));
    for (language, code) in &page.blocks {
        match (language.as_str(), code.lines().next().and_then(|line| line.strip_prefix("# "))) {
            ("sh", _) => script += &format!("{code}\n"),
            ("yaml", Some(name)) => script += &format!("cat > {name} <<'END'\n{code}\nEND\n"),
            _ => {}
        }
    }
    let project = Project::without_commits();
    project.write("home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
    let run = project.bash(&format!("exec 2>&1; cd ../outside\n{script}"), &Default::default());
    let printed = run.exits(0).stdout;

    assert_eq!(Vec::from_iter(printed.lines().filter(|it| it.starts_with("exit "))), ["exit 3"]);
    let shown = page.blocks.iter().filter(|(language, _)| language == "text");
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let parts = shown.flat_map(|(_, text)| text.split(['\n', '…']).map(words));
    assert_none(
        parts
            .filter(|part| !words(&printed).contains(part))
            .map(|it| format!("{it}\nis not in\n{printed}")),
    );
}

#[test]
fn every_flag_of_an_example_exists() {
    let (project, command) = (
        Project::without_commits(),
        Regex::new(r"(?m)(?:^|\s)orch ([a-z]+)((?:[^\n#|&]|\\\n)*)").unwrap(),
    );
    let mut helps = BTreeMap::new();
    for page in pages() {
        for found in page
            .code()
            .flat_map(|code| command.captures_iter(code))
            .filter(|it| it[2].contains(" --"))
        {
            let help = helps
                .entry(found[1].to_owned())
                .or_insert_with(|| project.orch(&[&found[1], "--help"]).stdout);
            let flags = found[2].split([' ', '=', '[', ']']).filter(|word| word.starts_with("--"));
            assert_none(
                flags
                    .filter(|flag| !help.contains(flag))
                    .map(|flag| format!("{}: orch {} {flag}", page.path.display(), &found[1])),
            );
        }
    }
    assert!(helps.contains_key("resume"));
}

#[test]
fn every_source_path_in_the_contributors_pages_exists() {
    let path =
        Regex::new(r"^(base|agents|workflows|worker|orchestrator|tests|scripts|docs)/[\w/.-]*$")
            .unwrap();
    for name in ["CONTRIBUTING.md", "docs/architecture.md"] {
        let page = Page::read(&source_root().join(name));
        let missing =
            page.code().filter(|it| path.is_match(it) && !source_root().join(it).exists());
        assert_none(missing.map(str::to_owned));
    }
}
