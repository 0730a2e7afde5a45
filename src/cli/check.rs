//! `pgwake check`. What was found goes to standard output, and the problems to standard error.

use std::path::PathBuf;

use super::{Settings, print};
use crate::config::{self, Config, Properties, Purpose};
use crate::error::{Error, Kind, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// The connector's configuration
    file: PathBuf,
    /// Checks the file alone, and contacts no server
    #[arg(long, required = true)]
    offline: bool,
    /// Also prints the settings in effect, without secrets
    #[arg(long)]
    show: bool,
    #[command(flatten)]
    settings: Settings,
}

pub async fn execute(arguments: Arguments) -> Result<()> {
    let Arguments { file, settings, .. } = &arguments;
    let connectors = config::file::load_all(file, settings.worker.as_deref(), &settings.overrides()?)?;
    let mut problems = Vec::new();
    for properties in &connectors {
        let found = check(properties, &arguments).await?;
        let name = properties.get("name").filter(|_| connectors.len() > 1);
        problems.extend(found.into_iter().map(|error| name.map_or(error.clone(), |name| error.context(name))));
    }
    let kind = if problems.iter().any(|error| error.kind == Kind::Config) { Kind::Config } else { Kind::Fatal };
    let messages: Vec<_> = problems.into_iter().map(|error| error.message).collect();
    Error::all(kind, &messages).map_err(|error| error.context(file.display()))?;
    print(if arguments.offline { "no problems found; no server was contacted\n" } else { "no problems found\n" })
        .map(drop)
}

async fn check(properties: &Properties, arguments: &Arguments) -> Result<Vec<Error>> {
    let (config, problems) = Config::review(properties, Purpose::Local);
    print(&format!("Connector {}\n", config.name))?;
    if arguments.show {
        print(&config.show(properties).lines().map(|line| format!("  {line}\n")).collect::<String>())?;
    }
    print(&config.warnings.iter().map(|warning| format!("  warning: {warning}\n")).collect::<String>())?;
    // The addresses of Kafka and the registry are a worker's business, and a connector's file is whole without them.
    let (_, mut for_worker) = Config::review(properties, Purpose::Publish);
    let own: std::collections::HashSet<_> = problems.iter().collect();
    for_worker.retain(|problem| !own.contains(problem));
    let refusals = |lines: &[String]| lines.iter().map(|line| Error::new(Kind::Config, line)).collect::<Vec<_>>();
    if arguments.offline {
        print(&for_worker.iter().map(|missing| format!("  to run it: {missing}\n")).collect::<String>())?;
        return Ok(refusals(&problems));
    }
    Ok([refusals(&problems), refusals(&for_worker)].concat())
}
