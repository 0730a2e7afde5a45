//! Kafka's configuration providers: `${env:NAME}`, `${file:PATH:KEY}` and `${directory:PATH:FILE}`.

use std::path::Path;

use super::file;
use super::reader::Properties;
use crate::error::{Error, Kind, Result};

pub fn resolve(properties: &Properties) -> Result<Properties> {
    let mut problems = Vec::new();
    let mut entry = |(key, value): (&String, &String)| {
        let resolved = expand(value, properties).map_err(|why| problems.push(format!("{key}: {why}")));
        (key.clone(), resolved.unwrap_or_default())
    };
    let resolved = properties.iter().map(&mut entry).collect();
    Error::all(Kind::Config, &problems).map(|()| resolved)
}

fn expand(mut rest: &str, properties: &Properties) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, (reference, after))) =
        rest.split_once("${").and_then(|(a, b)| Some((a, b.split_once('}')?)))
    {
        out += before;
        match reference.split_once(':') {
            Some((provider, argument)) => out += &look_up(provider, argument, properties)?,
            // Not a provider's: a replacement string, for one, names its groups so.
            None => out += &format!("${{{reference}}}"),
        }
        rest = after;
    }
    Ok(out + rest)
}

fn look_up(provider: &str, argument: &str, properties: &Properties) -> Result<String, String> {
    let class = properties.get(&format!("config.providers.{provider}.class"));
    let kind =
        class.map_or(provider, |class| class.trim().trim_start_matches("org.apache.kafka.common.config.provider."));
    let path_and_key = || argument.rsplit_once(':').ok_or(format!("write it as ${{{provider}:PATH:KEY}}"));
    match kind {
        "env" | "EnvVarConfigProvider" => {
            let name = argument.trim_start_matches(':');
            std::env::var(name).map_err(|_| format!("the environment variable {name} is not set"))
        }
        "file" | "FileConfigProvider" => {
            let (path, key) = path_and_key()?;
            let mut values = file::read_text(Path::new(path))
                .and_then(|text| file::parse_properties(&text))
                .map_err(|why| format!("{path}: {why}"))?;
            values.remove(key).ok_or(format!("{path} has no key {key}"))
        }
        "directory" | "dir" | "DirectoryConfigProvider" => {
            let (folder, name) = path_and_key()?;
            let path = Path::new(folder).join(name);
            let text = file::read_text(&path).map_err(|why| format!("{}: {why}", path.display()))?;
            Ok(text.trim_end_matches(['\r', '\n']).into())
        }
        _ => Err(format!("the provider {provider} is not supported; use env, file or directory")),
    }
}
