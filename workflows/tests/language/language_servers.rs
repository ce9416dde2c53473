//! The keys `lsp` and `web_search`.

use serde_json::json;

use super::*;

fn with(top: &str) -> Case {
    Case::new(format!("{top}\ntasks: {{t: {{prompt: Go}}}}"))
}

#[test]
fn a_preset_can_be_changed_and_another_server_added() {
    assert_eq!(with("lsp: [rust-analyzer, typescript, pyright, gopls]").plan().lsp().len(), 4);
    let plan = with(
        "lsp:
  gopls:
  typescript: {command: bin/tls, initialization_options: {tsserver: {path: lib}}}
  clangd: {extensions: [.c, hpp]}
  zls: {extensions: {zon: zig}}",
    )
    .plan();
    let [_, typescript, clangd, zls] = &plan.lsp()[..] else { panic!("{:?}", plan.lsp()) };
    assert_eq!((&*typescript.command, &*typescript.args[0]), ("bin/tls", "--stdio"));
    let options = &typescript.initialization_options["tsserver"];
    assert_eq!(*options, json!({"useSyntaxServer": "never", "path": "lib"}));
    assert_eq!((&*clangd.command, clangd.language_of("a/b.hpp".as_ref())), ("clangd", Some("cpp")));
    assert_eq!(zls.language_of("build.zon".as_ref()), Some("zig"));
}

#[test]
fn a_mistake_says_what_to_write() {
    for (top, words) in [
        ("lsp: [pyrigt]", "did you mean `pyright`?"),
        ("lsp: true", "the presets are rust-analyzer"),
        ("lsp: {clangd: {}}", "`clangd: {extensions: [c, h]}`"),
        ("lsp: {clangd: {extensions: '*.c'}}", "not an extension"),
        ("lsp: {pyright: {}, ty: {extensions: py}}", "both serve `.py`"),
        ("lsp: {pyright: {max_running: 0}}", "max_running"),
        ("web_search: true", "https://"),
        ("web_search: {headers: {a: b}}", "give it `url`"),
    ] {
        assert_says(with(top).errors(), words);
    }
}

#[test]
fn servers_that_no_task_can_use_get_a_warning() {
    let case = Case::new("lsp: pyright\ntasks: {t: {prompt: Go, tier: read-write}}");
    assert_says(case.plan().warnings(), "no task can use a language server");
    assert!(!with("lsp: pyright").plan().warnings().to_string().contains("language server"));
}
