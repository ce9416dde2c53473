//! The same session with each server: ask, rename across files, and make type errors.

use super::*;

struct Language {
    server: &'static str,
    keys: &'static str,
    /// The first declares `area` in its third line, and the second calls it in its sixth.
    files: &'static [(&'static str, &'static str)],
    /// Edits of the first file: one that is wrong in itself, and one that only its caller minds.
    edits: [(&'static str, &'static str); 2],
}

fn exercise(Language { server, keys, files, edits: [own, callers] }: Language) {
    let (mut project, (library, caller)) = (Project::new(), (files[0].0, files[1].0));
    if let Ok(toolchains) = std::env::var("RUSTUP_HOME") {
        project.set_env("RUSTUP_HOME", &toolchains);
    }
    project.commit(files);
    let model = project.serve(steps([
        ask("references", library, 3, "area"),
        ask("definition", caller, 6, "area"),
        call("lsp", json!({"action": "symbols", "path": library})),
        call("lsp", json!({"action": "symbols", "path": library, "symbol": "area"})),
        rename(caller, 6, "area", "surface"),
        edit(library, own.0, own.1),
        edit(library, own.1, own.0),
        edit(library, callers.0, callers.1),
        done(),
    ]));
    let report = project.run(&single("", &with_server(server, keys))).report(0);

    let request = model.last_request();
    let (results, declaration, call) =
        (request.results(), format!("{library}:3:"), format!("{caller}:6:"));
    eprintln!("{}", results.join("\n\n"));
    assert_mentions(results[0], &[&declaration, &call]);
    assert_mentions(results[1], &[&declaration]);
    assert_mentions(results[2], &["3\tfunction area"]);
    assert_mentions(results[3], &[&declaration]);
    assert_mentions(results[4], &["Renamed", "2 files", "no new errors"]);
    assert_mentions(results[5], &["1 new error", &format!("{library}:4:")]);
    assert_mentions(results[6], &["no new errors"]);
    assert_mentions(results[7], &["1 new error", &call]);
    assert_eq!(
        project.file_of(&report["t"], caller),
        files[1].1.trim_end().replace("area", "surface")
    );
    assert_eq!((report["t"].changed_files.len(), project.processes().len()), (2, 0));
}

#[test]
#[ignore = "needs Pyright"]
fn python() {
    exercise(Language {
        server: "pyright",
        keys: "",
        files: &[
            (
                "geometry/shapes.py",
                "OLD: int = 'an error from before'\n\ndef area(side: int, unit: int) -> int:\n    return side * side\n",
            ),
            (
                "main.py",
                "import sys\r\n\r\nfrom geometry.shapes import area\r\n\r\n\r\nprint('é🦀', area(len(sys.argv), 1))\r\n# End",
            ),
        ],
        edits: [("side * side", "'square'"), ("unit: int", "unit: str")],
    });
}

#[test]
#[ignore = "needs typescript-language-server"]
fn typescript() {
    exercise(Language {
        server: "typescript",
        keys: "",
        files: &[
            (
                "src/shapes.ts",
                "export const old: number = 'an error from before';\n\nexport function area(side: number, unit: number): number {\n  return side * side;\n}\n",
            ),
            (
                "src/main.ts",
                "import * as shapes from './shapes';\n\nconst side = 2;\n\nexport const label =\n  'é🦀' + shapes.area(side, 1);\n",
            ),
            ("tsconfig.json", r#"{"compilerOptions": {"strict": true}, "include": ["src"]}"#),
        ],
        edits: [("side * side", "'square'"), ("unit: number", "unit: string")],
    });
}

const GO: Language = Language {
    server: "gopls",
    keys: "",
    files: &[
        (
            "shapes.go",
            "package main\n\nfunc area(side int, unit int) int {\n\treturn side * side\n}\n\nvar old int = \"an error from before\"\n",
        ),
        (
            "main.go",
            "package main\n\nimport \"fmt\"\n\nfunc main() {\n\tfmt.Println(\"é🦀\", area(2, 1))\n}\n",
        ),
        ("go.mod", "module example.test/shapes\n\ngo 1.21\n"),
    ],
    edits: [("side * side", "\"square\""), ("unit int", "unit string")],
};

#[test]
#[ignore = "needs gopls and go"]
fn gopls() {
    exercise(GO);
}

#[test]
#[ignore = "needs gopls and go"]
fn gopls_when_it_only_publishes() {
    exercise(Language { keys: "initialization_options: {pullDiagnostics: false}", ..GO });
}

#[test]
#[ignore = "needs rust-analyzer"]
fn rust_analyzer() {
    exercise(Language {
        server: "rust-analyzer",
        keys: "",
        files: &[
            (
                "src/shapes.rs",
                "pub const OLD: u32 = \"an error from before\";\n\npub fn area(side: u32, _unit: u32) -> u32 {\n    side * side\n}\n",
            ),
            (
                "src/main.rs",
                "mod shapes;\n\nfn main() {\n    let side = 2;\n\n    let _pair = (\"é🦀\", shapes::area(side, 1));\n}\n",
            ),
            (
                "Cargo.toml",
                "[package]\nname = \"shapes\"\nversion = \"0.1.0\"\nedition = \"2021\"\n",
            ),
        ],
        edits: [("side * side", "\"square\""), ("_unit: u32", "_unit: bool")],
    });
}

#[test]
#[ignore = "needs typescript-language-server"]
fn a_rename_reaches_files_outside_the_project_and_names_those_that_it_left() {
    let project = Project::new();
    project.commit(&[
        ("tsconfig.json", r#"{"include": ["src"]}"#),
        ("src/a.ts", "export function area() {}\n"),
        ("src/other.ts", "export const area = 1;\n"),
        ("test/a.test.ts", "import { area } from '../src/a';\narea();\n"),
    ]);
    let model = project.serve(steps([rename("src/a.ts", 1, "area", "surface"), done()]));
    let report = project.run(&single("", &with_server("typescript", ""))).report(0);

    assert_omits(&project.file_of(&report["t"], "test/a.test.ts"), &["area"]);
    assert_mentions(model.last_request().results()[0], &["remains in src/other.ts."]);
}
