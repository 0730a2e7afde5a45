//! `/admin/loggers`, with Log4j's names for the levels.

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use serde_json::{Value, json};
use tracing::level_filters::LevelFilter;

use super::Shared;
use super::reply::{self, MAX_BODY, Parameters, Reply, bad_request, empty, has, not_found, ok};
use crate::logs;

fn shown((level, modified): logs::Level) -> Value {
    json!({ "level": level.to_string().to_uppercase(), "last_modified": modified })
}

fn find(name: &str) -> Reply<&'static str> {
    logs::logger(name).ok_or_else(|| not_found(format!("Logger {name} not found.")))
}

pub async fn list() -> Reply {
    ok(&logs::levels().into_iter().map(|(logger, level)| (logger, shown(level))).collect())
}

pub async fn level(Path(name): Path<String>) -> Reply {
    ok(&shown(logs::levels()[find(&name)?]))
}

pub async fn set_level(State(worker): Shared, Path(name): Path<String>, query: Parameters, request: Request) -> Reply {
    let body = reply::object(request, MAX_BODY).await?;
    let level = body.get("level").and_then(Value::as_str);
    let level = match level.ok_or_else(|| bad_request("Desired 'level' parameter was not specified in request."))? {
        level if level.eq_ignore_ascii_case("fatal") => LevelFilter::ERROR,
        level if level.eq_ignore_ascii_case("all") => LevelFilter::TRACE,
        level => {
            let parsed = level.parse().ok().filter(|_| level.len() > 1);
            parsed.ok_or_else(|| not_found(format!("invalid log level '{level}'.")))?
        }
    };
    let logger = find(&name)?;
    if has(&query, "scope", "cluster") {
        worker.set_log_level(logger, level).await?;
        return empty(StatusCode::NO_CONTENT);
    }
    ok(&json!(logs::set_level(logger, level)))
}
