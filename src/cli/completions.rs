//! `pgwake completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, print};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell that is to read the script
    shell: Shell,
}

pub fn execute(arguments: &Arguments) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Cli::command(), "pgwake", &mut script);
    print(&String::from_utf8_lossy(&script)).map(drop)
}
