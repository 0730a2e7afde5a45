//! `/connector-plugins`: the classes that pgwake stands in for, their options, and validation.

use std::collections::BTreeMap;

use axum::extract::{Path, Request, State};
use serde_json::{Value, json};

use super::reply::{self, MAX_BODY, Parameters, Reply, bad_request, has, not_found, ok};
use super::{Shared, VERSION};
use crate::config::plugins::{self, Described, Plugin};
use crate::config::secrets;

pub use plugins::CONNECTOR;

fn find(name: &str) -> Reply<Plugin> {
    let is_named = |plugin: &Plugin| {
        let short = plugin.class.rsplit('.').next().unwrap_or_default();
        [&*plugin.class, short, short.trim_end_matches("Connector")].contains(&name)
    };
    plugins::all().into_iter().find(is_named).ok_or_else(|| not_found(format!("Unknown plugin {name}.")))
}

fn definition(order: usize, option: &Described) -> Value {
    json!({
        "name": option.key,
        "type": option.kind(),
        "required": option.is_required,
        "default_value": Some(option.default).filter(|default| !default.is_empty()),
        "importance": if option.is_required { "HIGH" } else { "MEDIUM" },
        "documentation": option.doc,
        "group": option.group,
        "order_in_group": order + 1,
        "width": "MEDIUM",
        "display_name": option.key,
        "dependents": [],
    })
}

pub async fn list(query: Parameters) -> Reply {
    let wanted = plugins::all().into_iter().filter(|it| it.kind == "source" || has(&query, "connectorsOnly", "false"));
    ok(&wanted.map(|plugin| json!({ "class": plugin.class, "type": plugin.kind, "version": VERSION })).collect())
}

pub async fn options(Path(class): Path<String>) -> Reply {
    ok(&find(&class)?.options.iter().enumerate().map(|(order, option)| definition(order, option)).collect())
}

pub async fn validate(State(worker): Shared, Path(class): Path<String>, request: Request) -> Reply {
    let given = reply::properties(reply::object(request, MAX_BODY).await?)?;
    let is_connector = |class: &str| find(class).ok().filter(|plugin| plugin.kind == "source");
    let Some(Plugin { mut options, .. }) = is_connector(&class) else {
        return Err(bad_request(format!("{class} is no connector of this worker, which has only {CONNECTOR}")));
    };
    if let Some(other) = given.get("connector.class").filter(|other| is_connector(other.trim()).is_none()) {
        return Err(bad_request(format!("Included connector type {other} does not match request type {class}")));
    }
    worker.sync().await?;
    let (shown, refusal) = (secrets::mask(&given), worker.validate(&given).await.err());
    let problems = refusal.as_ref().map(|error| error.problems()).unwrap_or_default();
    let mut errors = BTreeMap::<_, Vec<_>>::new();
    for problem in &problems {
        let keyed = problem.split_once(": ").filter(|(key, _)| !key.contains(' '));
        let (key, why) = keyed.unwrap_or(("connector.class", problem));
        errors.entry(key).or_default().push(why);
    }
    let declared: std::collections::HashSet<_> = options.iter().map(|option| option.key.clone()).collect();
    let others = shown.keys().map(String::as_str).chain(errors.keys().copied().filter(|key| !shown.contains_key(*key)));
    options.extend(others.filter(|key| !declared.contains(*key)).map(Described::undeclared));
    let mut groups: Vec<_> = options.iter().map(|option| option.group).collect();
    groups.dedup();
    let config = |(order, option): (usize, &Described)| {
        let value = json!({
            "name": option.key,
            "value": shown.get(&option.key).map(String::as_str).or(Some(option.default).filter(|it| !it.is_empty())),
            "recommended_values": option.values,
            "errors": errors.get(&*option.key).unwrap_or(&Vec::new()),
            "visible": true,
        });
        json!({ "definition": definition(order, option), "value": value })
    };
    let configs: Vec<_> = options.iter().enumerate().map(config).collect();
    ok(&json!({ "name": CONNECTOR, "error_count": problems.len(), "groups": groups, "configs": configs }))
}
