//! Reads a repository's own rules and skills.
//!
//! These files are written for other tools too, so an error in one is only a warning.

mod imports;

use std::collections::{HashMap, HashSet};
use std::io;

use globset::Glob;
use orch_agents::guidance::{Guidance, RuleFile, Skill};

use self::imports::Import;
use crate::diagnostic::{Diagnostic, Diagnostics, Read};
use crate::front_matter::{self, Keys, comma_list};
use crate::source::SourceFile;
use crate::span::Span;
use crate::tree::Tree;
use crate::yaml::{Content, Entry, Node};

/// Within a folder, files are applied in the order of these tables.
const RULE_FILES: &[&str] = &["AGENTS.md", ".claude/CLAUDE.md", "CLAUDE.md"];
const REVIEW_FILES: &[&str] =
    &[".github/copilot-instructions.md", ".cursor/BUGBOT.md", "REVIEW.md"];
const RULE_FOLDERS: &[&str] = &[".orch/rules/", ".claude/rules/", CURSOR_RULES];
const SKILL_FOLDERS: &[&str] = &[".orch/skills/", ".claude/skills/", ".agents/skills/"];
const CURSOR_RULES: &str = ".cursor/rules/";
const KEYS: Keys<'_> = Keys {
    used: &["name", "description", "paths", "globs", "alwaysApply", "disable-model-invocation"],
    unused: &[
        "license",
        "compatibility",
        "metadata",
        "version",
        "author",
        "tags",
        "arguments",
        "model",
        "effort",
        "context",
        "agent",
        "hooks",
    ],
};

/// As in Claude Code.
const MAX_IMPORT_HOPS: usize = 5;
/// Rules are in every request, so a lock file or a schema that one mentions must stay out.
const MAX_IMPORT_BYTES: usize = 100_000;

/// Gives the bytes of each of these files of the tree.
pub type Open<'a> = &'a mut dyn FnMut(&[&str]) -> io::Result<Vec<Vec<u8>>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// Each variant holds an index into its table above.
    Rules(usize),
    ScopedRules(usize),
    ReviewRules(usize),
    Skill(usize),
}

/// Whether a folder at this path is one of those for rules and skills, or is in or above one.
fn may_hold_sources(path: &str) -> bool {
    let path = format!("/{path}/");
    RULE_FOLDERS.iter().chain(SKILL_FOLDERS).any(|folder| {
        let (above, _) = folder.split_once('/').unwrap_or_default();
        path.contains(&format!("/{folder}")) || path.ends_with(&format!("/{above}/"))
    })
}

/// The folder that a file applies to, and the file's role.
fn classify(path: &str) -> Option<(&str, Role)> {
    if !path.ends_with(".md") && !path.ends_with(".mdc") {
        return None;
    }
    let around = |marker: &str| {
        let starts_a_name = |(at, _): &(usize, _)| *at == 0 || path[..*at].ends_with('/');
        let (at, _) = path.match_indices(marker).find(starts_a_name)?;
        Some((path[..at].trim_end_matches('/'), &path[at + marker.len()..]))
    };
    let within =
        |markers: &[&str]| (0..markers.len()).find_map(|rank| Some((rank, around(markers[rank])?)));
    if let Some((rank, (folder, rest))) = within(SKILL_FOLDERS) {
        return rest.ends_with("/SKILL.md").then_some((folder, Role::Skill(rank)));
    }
    if let Some((rank, (folder, _))) = within(RULE_FOLDERS) {
        return Some((folder, Role::ScopedRules(rank)));
    }
    if let Some((rank, (folder, ""))) = within(REVIEW_FILES) {
        return Some((folder, Role::ReviewRules(rank)));
    }
    let (rank, (folder, rest)) = within(RULE_FILES)?;
    rest.is_empty().then_some((folder, Role::Rules(rank)))
}

/// The rules and skills in `tree`, and warnings about those that were left out.
pub fn read(tree: &Tree, open: Open<'_>) -> io::Result<(Guidance, Diagnostics)> {
    let found = tree.find(|path| classify(path).is_some(), may_hold_sources);
    let own_paths: Vec<_> = found.files.iter().map(|(_, own)| own.as_str()).collect();
    let files = found.files.iter().zip(open(&own_paths)?);
    let mut sources: Vec<_> = files
        .filter_map(|((path, own), bytes)| {
            Some((classify(path)?, SourceFile { path: path.clone(), bytes }, own))
        })
        .collect();
    sources
        .sort_by_key(|((folder, role), ..)| (folder.split_terminator('/').count(), *folder, *role));
    let mut reader = Reader {
        tree,
        open,
        guidance: Guidance::default(),
        warnings: Diagnostics::default(),
        skill_names: HashSet::new(),
        imported: HashMap::new(),
    };
    for link in &found.broken_links {
        let why =
            Diagnostic::general("it links to something that is not among the committed files");
        reader.leave_out(link, why);
    }
    for ((folder, role), file, own_path) in sources {
        if let Err(why) = reader.add(&file, own_path, folder, role) {
            reader.leave_out(&file.path, why);
        }
    }
    Ok((reader.guidance, reader.warnings.tidy()))
}

struct Reader<'a, 'open> {
    tree: &'a Tree,
    open: Open<'open>,
    guidance: Guidance,
    warnings: Diagnostics,
    skill_names: HashSet<String>,
    /// By path, since many folders may import one file.
    imported: HashMap<String, Read<Span>>,
}

impl Reader<'_, '_> {
    fn leave_out(&mut self, path: &str, why: Diagnostic) {
        self.warnings.push(why.into_warning().prefixed(&format!("{path} is left out")));
    }

    /// `own_path` is the file's path with links resolved.
    fn add(&mut self, file: &SourceFile, own_path: &str, folder: &str, role: Role) -> Read<()> {
        let text = self.decode(file)?;
        let rule = |globs, text| RuleFile {
            source: file.path.clone(),
            folder: folder.into(),
            globs,
            text,
            is_for_reviews: matches!(role, Role::ReviewRules(_)),
        };
        if let Role::Rules(_) | Role::ReviewRules(_) = role {
            self.add_with_imports(rule(Vec::new(), text.text().trim().into()), &text, own_path);
            return Ok(());
        }
        let mut faults = Diagnostics::default();
        let markdown = front_matter::parse(&text, KEYS, &mut faults)?;
        faults.first_error().cloned().map_or(Ok(()), Err)?;
        let entries = markdown.entries.as_deref().unwrap_or_default();
        let Role::ScopedRules(rank) = role else {
            return self.add_skill(&text, entries, markdown.body);
        };

        let always = is_set(entries, "alwaysApply")?;
        let globs = if always { Vec::new() } else { globs(entries)? };
        let is_on_demand =
            RULE_FOLDERS[rank] == CURSOR_RULES && markdown.entries.is_some() && !always;
        if !is_on_demand || !globs.is_empty() {
            self.add_with_imports(rule(globs, markdown.body), &text, own_path);
        } else if description(entries).is_some() {
            // Cursor lets the model pick such a rule by its description, which is what a skill is.
            self.add_skill(&text, entries, markdown.body)?;
        }
        Ok(())
    }

    /// Prose in a legacy encoding is still worth following.
    fn decode(&mut self, file: &SourceFile) -> Read<Span> {
        let (text, warning) = file.decode_prose()?;
        warning.into_iter().for_each(|warning| self.warnings.push(warning));
        Ok(text)
    }

    /// Adds a rule, then its imports, which apply to the same paths.
    fn add_with_imports(&mut self, rule: RuleFile, text: &Span, own_path: &str) {
        self.add_rule(rule.clone());
        let mut seen = HashSet::from([own_path.to_owned()]);
        let mut imports = imports::find(text, own_path, self.tree);
        for _ in 0..MAX_IMPORT_HOPS {
            for Import { span, file } in std::mem::take(&mut imports) {
                let Some(source) = file else {
                    let warning =
                        span.warning("this import is left out: no such file is committed");
                    self.warnings.push(warning.hint("its path is relative to this file"));
                    continue;
                };
                if !seen.insert(source.clone()) {
                    continue;
                }
                match self.import(&source) {
                    Ok(text) => {
                        imports.extend(imports::find(&text, &source, self.tree));
                        let text = text.text().trim().into();
                        self.add_rule(RuleFile { source, text, ..rule.clone() });
                    }
                    Err(why) => self.leave_out(&source, why.at(&span)),
                }
            }
        }
    }

    fn import(&mut self, path: &str) -> Read<Span> {
        if let Some(known) = self.imported.get(path) {
            return known.clone();
        }
        let text = match (self.open)(&[path]).map(|files| files.concat()) {
            Ok(bytes) if bytes.len() > MAX_IMPORT_BYTES => Err(Diagnostic::general(format!(
                "it is over the limit of {MAX_IMPORT_BYTES} bytes for an import"
            ))
            .hint("without the `@`, agents read it when they need it")),
            Ok(bytes) => self.decode(&SourceFile { path: path.into(), bytes }),
            Err(error) => Err(Diagnostic::general(error.to_string())),
        };
        self.imported.insert(path.into(), text.clone());
        text
    }

    /// Drops a rule whose text already applies wherever this one would.
    fn add_rule(&mut self, rule: RuleFile) {
        let covers = |earlier: &RuleFile| {
            let is_above = earlier.folder.is_empty()
                || rule.folder.starts_with(&format!("{}/", earlier.folder));
            let is_beside = earlier.folder == rule.folder;
            (earlier.globs.is_empty() && (is_above || is_beside))
                || (is_beside && earlier.globs == rule.globs)
        };
        let is_same = |earlier: &&RuleFile| {
            earlier.text == rule.text && (rule.is_for_reviews || !earlier.is_for_reviews)
        };
        let mut same_text = self.guidance.rules.iter().filter(is_same);
        if !rule.text.is_empty() && !same_text.any(covers) {
            self.guidance.rules.push(rule);
        }
    }

    fn add_skill(&mut self, file: &Span, entries: &[Entry], body: String) -> Read<()> {
        if is_set(entries, "disable-model-invocation")? {
            return Ok(());
        }
        let source = file.path();
        let own_name =
            source.strip_suffix("/SKILL.md").or(source.rsplit_once('.').map(|(stem, _)| stem));
        let own_name = own_name.and_then(|path| path.rsplit('/').next()).unwrap_or(source);
        let name = get(entries, "name").map_or(Ok(own_name), Node::word)?.to_owned();
        let description = description(entries).ok_or_else(|| {
            let error = file.part(0..0).error("a skill needs a `description`");
            error.hint("say when to use it, in front matter between lines of `---`")
        })?;
        if self.skill_names.insert(name.clone()) {
            self.guidance.skills.push(Skill { name, description, source: source.into(), body });
        } else if let Some(first) =
            self.guidance.skills.iter().find(|it| it.name == name && it.body != body)
        {
            let error = Diagnostic::general(format!("{} is also named `{name}`", first.source));
            return Err(error.hint("rename one of them"));
        }
        Ok(())
    }
}

fn get<'a>(entries: &'a [Entry], name: &str) -> Option<&'a Node> {
    entries.iter().find(|entry| &*entry.name == name).map(|entry| &entry.value)
}

/// Other tools read YAML 1.1, in which `yes` and `on` are true as well.
fn is_set(entries: &[Entry], name: &str) -> Read<bool> {
    let node = get(entries, name).filter(|node| !matches!(node.content, Content::Null));
    node.map_or(Ok(false), |node| match node.text()?.trim().to_lowercase().as_str() {
        "yes" | "on" => Ok(true),
        "no" | "off" => Ok(false),
        _ => node.boolean(),
    })
}

fn description(entries: &[Entry]) -> Option<String> {
    let text = get(entries, "description")?.text().ok()?.trim();
    (!text.is_empty()).then(|| text.into())
}

/// In Cursor's `globs`, as in `.gitignore`, a pattern without a slash matches at any depth.
fn globs(entries: &[Entry]) -> Read<Vec<String>> {
    let mut globs = Vec::new();
    for (key, any_depth) in [("paths", false), ("globs", true)] {
        for (text, span) in get(entries, key).map_or(Ok(Vec::new()), comma_list)? {
            let text = text.trim_matches(['"', '\'']);
            let above = if any_depth && !text.contains('/') { "**/" } else { "" };
            let below = if text.ends_with('/') { "**" } else { "" };
            let glob =
                format!("{above}{}{below}", text.trim_start_matches("./").trim_start_matches('/'));
            Glob::new(&glob).map_err(|error| span.error(error.to_string()))?;
            globs.push(glob);
        }
    }
    Ok(globs)
}
