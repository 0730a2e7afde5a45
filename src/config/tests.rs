use super::*;

fn try_config(extra: &[(&str, &str)]) -> Result<Config> {
    let base = [
        ("database.hostname", "127.0.0.1"),
        ("database.user", "cdc"),
        ("database.dbname", "app"),
        ("topic.prefix", "srv"),
        ("plugin.name", "pgoutput"),
    ];
    let properties = base.iter().chain(extra).map(|(key, value)| (key.to_string(), value.to_string())).collect();
    Config::parse(&properties, Purpose::Local)
}

/// A valid configuration with some keys added.
pub fn config(extra: &[(&str, &str)]) -> Config {
    try_config(extra).unwrap()
}

fn refusal(extra: &[(&str, &str)]) -> String {
    try_config(extra).err().expect("a refusal").message
}

#[test]
fn every_problem_is_reported_at_once_by_key() {
    let message = refusal(&[
        ("slot.name", "Bad-Name"),
        ("snapshot.mode", "custom"),
        ("database.port", "x"),
        ("database.user", ""),
    ]);
    for key in ["4 problems", "slot.name:", "snapshot.mode:", "database.port:", "database.user:"] {
        assert!(message.contains(key), "{message}");
    }
}

#[test]
fn a_key_that_nothing_reads_is_named() {
    let warnings = config(&[("table.inclde.list", "a"), ("poll.interval.ms", "5"), ("transforms.x.type", "y")])
        .warnings
        .join("\n");
    assert!(warnings.contains("table.inclde.list: is unknown and ignored; did you mean table.include.list?"));
    assert!(warnings.contains("poll.interval.ms: has no effect"));
    assert!(warnings.contains("transforms.x.type: is ignored"));
    assert!(config(&[]).warnings.is_empty());
}

#[test]
fn what_cannot_be_ignored_is_refused() {
    assert!(refusal(&[("converters", "isbn")]).starts_with("converters:"));
    assert!(refusal(&[("transforms", "x"), ("transforms.x.type", "example.Smt")]).starts_with("transforms.x.type:"));
    assert!(refusal(&[("table.include.list", "a"), ("table.exclude.list", "b")]).starts_with("table.exclude.list:"));
}

#[test]
fn secrets_stay_out_of_messages() {
    let message = refusal(&[
        ("column.mask.hash.NOPE.with.salt.pepper", "a"),
        ("schema.registry.url", "ftp://u:hunter2@127.0.0.1"),
    ]);
    assert!(!message.contains("pepper") && !message.contains("hunter2"), "{message}");
    let Converter::Avro { registry, .. } =
        config(&[("schema.registry.url", "http://u:hunter2@127.0.0.1:1/")]).converters.key
    else {
        panic!("Avro is the default")
    };
    assert_eq!(registry.urls, ["http://127.0.0.1:1"]);
}

#[test]
fn the_reference_in_docs_is_current() {
    assert!(reference() == include_str!("../../docs/options.md"), "run: cargo run -- options > docs/options.md");
}
