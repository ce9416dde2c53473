//! Measures orch's own overhead against its targets. `docs/performance.md` has the method.
//!
//! The real binary runs with default settings and a durable store; only the model is scripted. A
//! run that did not do all of its work is an error, not a figure.

mod scenarios;
mod support;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io};

use anyhow::Result;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{Setup, isolation, machine, table};

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench speed --", about = "Measures orch against its targets")]
struct Options {
    /// The scenarios to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(scenarios::ALL.iter().map(|it| it.name)))]
    scenarios: Vec<String>,
    /// Another orch binary to measure
    #[arg(long, value_name = "FILE", value_parser = existing)]
    orch: Option<PathBuf>,
    /// A Grok Build binary to compare with. The benchmark then runs in a network namespace that has
    /// only loopback
    #[arg(long, value_name = "FILE", value_parser = existing)]
    grok: Option<PathBuf>,
    /// A tarball of the Linux source [default: Debian's, in /usr/src]
    #[arg(long, value_name = "FILE", value_parser = existing)]
    linux: Option<PathBuf>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
    /// Act as the engine of the scenario `proxy`.
    #[arg(long, hide = true)]
    engine: bool,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if options.engine {
        return scenarios::proxy::act_as_engine().map(|()| ExitCode::SUCCESS);
    }
    if !options.bench {
        eprintln!("nothing measured: run `cargo bench --bench speed`");
        return Ok(ExitCode::SUCCESS);
    }
    if options.grok.is_some() {
        isolation::enter()?;
    }
    // The server holds a socket for each session.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let setup = Setup {
        orch: options.orch.unwrap_or_else(|| env!("CARGO_BIN_EXE_orch").into()),
        grok: options.grok,
        linux: options.linux,
        // Not /tmp, which may be in memory, where a flush is free.
        folder: PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("speed"),
    };
    fs::create_dir_all(&setup.folder)?;
    let machine = machine::describe(&setup.folder)?;

    let (mut rows, mut exit) = (Vec::new(), ExitCode::SUCCESS);
    let is_chosen = |name| options.scenarios.iter().any(|chosen| chosen == name);
    for scenario in scenarios::ALL {
        if !options.scenarios.is_empty() && !is_chosen(scenario.name) {
            continue;
        }
        eprintln!("measuring {}", scenario.name);
        match (scenario.run)(&setup) {
            Ok(measured) => rows.extend(measured),
            Err(error) => {
                eprintln!("error: {}: {error:#}", scenario.name);
                exit = ExitCode::FAILURE;
            }
        }
    }
    println!("\n{}\n{machine}", table::render(&rows));
    Ok(exit)
}

/// Cargo starts a benchmark in its package's folder, so a relative path is read from the shell's.
fn existing(path: &str) -> io::Result<PathBuf> {
    PathBuf::from(std::env::var_os("PWD").unwrap_or_default()).join(path).canonicalize()
}
