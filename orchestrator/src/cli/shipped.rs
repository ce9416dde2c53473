//! `orch shipped`.

use clap::Args;
use clap::builder::PossibleValuesParser;
use orch_workflows::{read_yaml, shipped};

use crate::error::Error;
use crate::terminal;

#[derive(Debug, Args)]
pub(super) struct ShippedArgs {
    /// The workflow to print [default: list them]
    #[arg(value_parser = PossibleValuesParser::new(shipped::names()))]
    name: Option<String>,
}

pub(super) fn print(args: &ShippedArgs) -> Result<(), Error> {
    if let Some(file) = args.name.as_deref().and_then(shipped::named) {
        return terminal::print(String::from_utf8_lossy(&file.bytes).trim_end());
    }
    let row = |file| {
        let workflow = read_yaml(&file).map_err(Error::Diagnostics)?;
        Ok(["name", "description"].map(|key| workflow[key].as_str().unwrap_or_default().to_owned()))
    };
    let rows =
        shipped::names().filter_map(shipped::named).map(row).collect::<Result<_, Error>>()?;
    terminal::print(terminal::table(["NAME", "WHAT IT DOES"], rows))
}
