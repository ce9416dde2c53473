//! Real toolchains, as they are installed for the user who runs the tests.

use std::{env, fs};

use crate::environment::TOOLCHAIN_FOLDERS;
use crate::fixture::Fixture;

/// Runs `script` among `files`, in every kind of sandbox. `LOOPBACK` is set if it may serve.
async fn works(files: &[(&str, &str)], script: &str) {
    for mut fixture in Fixture::sandboxed() {
        for name in ["HOME", "CARGO_HOME", "RUSTUP_TOOLCHAIN"].iter().chain(TOOLCHAIN_FOLDERS) {
            fixture.variables.extend(env::var_os(name).map(|value| (name.into(), value)));
        }
        if fixture.level().has_namespaces() {
            fixture.sandbox_config.env.insert("LOOPBACK".into(), "1".into());
        }
        for (name, text) in files {
            fs::write(fixture.worktree().join(name), text).unwrap();
        }
        fixture.allows(script).await;
        println!("works under {}", fixture.level());
    }
}

#[tokio::test]
async fn git_works() {
    let script = "exec 2> errors; trap 'cat errors' EXIT
        git init -q -b main --separate-git-dir ../git; git add a; git commit -qm first
        echo more >> a; git status --short | grep 'M a'; git diff | grep +more
        git stash -q; git stash pop -q; git commit -qam second; git log | grep second
        test ! -s errors";
    works(&[("a", "text\n")], script).await;
}

#[tokio::test]
async fn cargo_test_works() {
    let manifest = "package = { name = 'a', edition = '2021' }\nlib.path = 'a.rs'\n[workspace]";
    let source = r#"#[test] fn serves() {
        let bound = std::net::TcpListener::bind("127.0.0.1:0");
        assert_eq!(bound.is_ok(), std::env::var("LOOPBACK").is_ok());
    }"#;
    let script = "cargo test --lib > log; grep '1 passed' log";
    works(&[("Cargo.toml", manifest), ("a.rs", source)], script).await;
}

#[tokio::test]
#[ignore = "needs fastrand in cargo's download cache"]
async fn cargo_uses_downloaded_crates() {
    let manifest = "package = { name = 'a', edition = '2021' }\nlib.path = 'a.rs'
        dependencies.fastrand = '2'\n[workspace]";
    let source = "#[test] fn rolls() { assert!(fastrand::u8(..6) < 6) }";
    let script = "cargo test --lib > log; grep '1 passed' log";
    works(&[("Cargo.toml", manifest), ("a.rs", source)], script).await;
}

#[tokio::test]
#[ignore = "needs node and npm"]
async fn npm_test_works() {
    let manifest = r#"{"scripts": {"test": "node --test --test-reporter tap"}}"#;
    let source = "require('node:test')('serves', async () => {
        require('node:child_process').execSync('true');
        if (!process.env.LOOPBACK) return;
        const server = require('node:http').createServer((_, reply) => reply.end('hi'));
        await new Promise(listening => server.listen(0, '127.0.0.1', listening));
        const reply = await fetch(`http://localhost:${server.address().port}`);
        require('node:assert').equal(await reply.text(), 'hi');
        server.close();
    })";
    let script = "trap 'cat log' EXIT; npm test > log; grep '# pass 1' log";
    works(&[("package.json", manifest), ("a.test.js", source)], script).await;
}

#[tokio::test]
#[ignore = "needs pytest"]
async fn pytest_works() {
    let source = "import asyncio, multiprocessing, os, pathlib, socket
def test_serves(tmp_path: pathlib.Path) -> None:
    (tmp_path / 'a').write_text('x')
    asyncio.run(asyncio.sleep(0))
    if os.environ.get('LOOPBACK'):
        multiprocessing.get_context('fork').Lock()
        with socket.create_server(('127.0.0.1', 0)) as server:
            socket.create_connection(server.getsockname()).close()
";
    let script = "trap 'cat log' EXIT; pytest > log; grep '1 passed' log";
    works(&[("test_a.py", source)], script).await;
}
