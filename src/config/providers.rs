//! Kafka's configuration providers: `${env:NAME}`, `${file:PATH:KEY}` and `${directory:PATH:FILE}`.

use std::path::Path;

use super::file::{self, MAX_BYTES, is_comment};
use super::reader::Properties;

const MAX_REFERENCES: usize = 1000;

/// The values, and why each that is left empty could not be had.
pub fn resolve(properties: &Properties) -> (Properties, Properties) {
    let (mut failures, mut spent) = (Properties::new(), (0, 0));
    let entry = |(key, value): (&String, &String)| {
        let resolved = expand(value, properties, &mut spent).map_err(|why| failures.insert(key.clone(), why));
        (key.clone(), resolved.unwrap_or_default())
    };
    let resolved = properties.iter().filter(|(key, _)| !is_comment(key)).map(entry).collect();
    (resolved, failures)
}

/// The provider and the argument of all that `expand` looks up. The API's allow-list relies on it.
pub(super) fn references(mut rest: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let reference;
        (_, reference, rest) = next_reference(rest)?;
        Some(reference)
    })
    .filter_map(|reference| reference.split_once(':'))
}

/// The text before, inside and after the first `${...}`.
fn next_reference(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${")?;
    rest.split_once('}').map(|(reference, after)| (before, reference, after))
}

/// `spent` counts the references so far, and the bytes that they gave.
fn expand(mut rest: &str, properties: &Properties, spent: &mut (usize, usize)) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, reference, after)) = next_reference(rest) {
        out += before;
        match reference.split_once(':') {
            Some(_) if spent.0 >= MAX_REFERENCES || spent.1 > MAX_BYTES => {
                return Err(format!(
                    "providers are limited to {MAX_REFERENCES} references and {} MiB",
                    MAX_BYTES >> 20
                ));
            }
            Some((provider, argument)) => {
                spent.0 += 1;
                let value = look_up(provider, argument, properties)?;
                spent.1 += value.len();
                out += &value;
            }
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
        "env" | "strimzienv" | "EnvVarConfigProvider" | "io.strimzi.kafka.EnvVarConfigProvider" => {
            let name = argument.trim_start_matches(':');
            std::env::var(name).map_err(|_| format!("the environment variable {name} is not set"))
        }
        "file" | "strimzifile" | "FileConfigProvider" => {
            let (path, key) = path_and_key()?;
            let mut values = file::read_text(Path::new(path))
                .and_then(|text| file::parse_properties(&text))
                .map_err(|why| format!("{path}: {why}"))?;
            values.remove(key).ok_or(format!("{path} has no key {key}"))
        }
        "directory" | "dir" | "strimzidir" | "DirectoryConfigProvider" => {
            let (folder, name) = path_and_key()?;
            let path = Path::new(folder).join(name);
            let text = file::read_text(&path).map_err(|why| {
                format!("{}: {why}; put the file there, or give the value with --set", path.display())
            })?;
            Ok(text.trim_end_matches(['\r', '\n']).into())
        }
        _ => Err(format!("the provider {provider} is not supported; use env, file or directory")),
    }
}
