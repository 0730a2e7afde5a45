//! Bodies in and out, and errors in Kafka Connect's form.

use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value, json};

use crate::config::{Properties, file};
use crate::error::{Error, Kind};

pub const MAX_BODY: usize = 1 << 20;
const MAX_KEYS: usize = 10_000;
const BODY_PATIENCE: Duration = Duration::from_secs(10);

pub type Reply<T = Response> = Result<T, Failure>;

pub struct Failure(pub StatusCode, pub String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        with_status(self.0, &json!({ "error_code": self.0.as_u16(), "message": self.1 }))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let is_callers = error.kind == Kind::Config;
        Self(if is_callers { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR }, error.message)
    }
}

pub fn bad_request(message: impl Into<String>) -> Failure {
    Failure(StatusCode::BAD_REQUEST, message.into())
}

pub fn not_found(message: String) -> Failure {
    Failure(StatusCode::NOT_FOUND, message)
}

pub fn internal_error() -> Response {
    Failure(StatusCode::INTERNAL_SERVER_ERROR, "internal error; see the worker's log".into()).into_response()
}

pub fn with_status(status: StatusCode, body: &Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

pub fn ok(body: &Value) -> Reply {
    Ok(with_status(StatusCode::OK, body))
}

pub fn empty(status: StatusCode) -> Reply {
    Ok(status.into_response())
}

/// The request's body, which must be one JSON object.
pub async fn object(request: Request, limit: usize) -> Reply<Map<String, Value>> {
    let kind = request.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    if kind.is_some_and(|kind| !kind.starts_with(b"application/json")) {
        return Err(Failure(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json".into()));
    }
    let too_large =
        || Failure(StatusCode::PAYLOAD_TOO_LARGE, format!("the body exceeds the limit of {} MiB", limit >> 20));
    if request.body().size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let bytes = tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(request.into_body(), limit)).await;
    let bytes = bytes.map_err(|_| Failure(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into()))?;
    // Read as any value, since serde's complaint about a type quotes the value.
    match serde_json::from_slice(&bytes.map_err(|_| too_large())?) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(bad_request("the body must be a JSON object")),
        Err(error) => Err(bad_request(format!("the body is not valid JSON: {error}"))),
    }
}

/// Keys with their values as text, or `None` for a null.
pub fn pairs(object: Map<String, Value>) -> Reply<Vec<(String, Option<String>)>> {
    let pair = |(key, value): (String, Value)| match file::scalar(&value) {
        text if text.is_some() || value.is_null() => Ok((key.trim().into(), text)),
        _ => {
            let key = key.split(".salt.").next().unwrap_or_default();
            Err(bad_request(format!("{key}: must be a string, a number or a boolean")))
        }
    };
    if object.len() > MAX_KEYS {
        return Err(bad_request(format!("the configuration has more than the limit of {MAX_KEYS} keys")));
    }
    object.into_iter().map(pair).collect()
}

pub fn properties(object: Map<String, Value>) -> Reply<Properties> {
    Ok(pairs(object)?.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

/// A query string, in which a name may repeat.
pub type Parameters = axum::extract::Query<Vec<(String, String)>>;

pub fn has(parameters: &Parameters, name: &str, value: &str) -> bool {
    parameters.iter().any(|(other, given)| other == name && given.eq_ignore_ascii_case(value))
}
