//! Who gets an answer.
//!
//! A listener on loopback can be reached by any page in a browser on the same machine: from
//! another origin, which `Origin` gives away, or under a name that is made to resolve to loopback,
//! which `Host` does.

use std::net::IpAddr;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use openssl::sha::sha256;
use secrecy::ExposeSecret;

use super::reply::Failure;
use crate::config::worker::Access;

/// Whether the caller has passed every check.
#[derive(Clone, Copy)]
pub struct Admitted(pub bool);

pub struct Guard {
    router: TowerToHyperService<Router>,
    /// Digests of `user:password`, so that comparing them takes the same time for any guess.
    logins: Vec<[u8; 32]>,
    /// `None` admits any name.
    hosts: Option<Vec<String>>,
    origins: Vec<String>,
    methods: Vec<String>,
}

fn text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

impl Guard {
    /// `own_names` are the listener's, if nothing but its address keeps strangers away.
    pub fn new(router: Router, access: &Access, own_names: Option<Vec<String>>) -> Self {
        let login = |(user, password): &(_, secrecy::SecretString)| {
            sha256(format!("{user}:{}", password.expose_secret()).as_bytes())
        };
        let hosts = (own_names.is_some() || !access.hosts.is_empty())
            .then(|| own_names.into_iter().flatten().chain(access.hosts.clone()).chain(["localhost".into()]).collect());
        Self {
            router: TowerToHyperService::new(router),
            logins: access.users.iter().map(login).collect(),
            hosts,
            origins: access.origins.clone(),
            methods: access.methods.clone(),
        }
    }

    fn check_host(&self, request: &Request) -> Result<(), Failure> {
        let (Some(hosts), Some(given)) = (&self.hosts, text(request, header::HOST)) else { return Ok(()) };
        let host = given.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(given, |(host, _)| host);
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        if is_address || hosts.iter().any(|known| known.eq_ignore_ascii_case(host)) {
            return Ok(());
        }
        Err(Failure(StatusCode::FORBIDDEN, "the Host header is not allowed; add it to rest.allowed.hosts".into()))
    }

    fn check_login(&self, request: &Request) -> Result<(), Failure> {
        let given = text(request, header::AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))
            .and_then(|(_, pair)| base64::prelude::BASE64_STANDARD.decode(pair.trim()).ok());
        let is_known = |pair: Vec<u8>| self.logins.iter().any(|login| openssl::memcmp::eq(login, &sha256(&pair)));
        if self.logins.is_empty() || given.is_some_and(is_known) {
            return Ok(());
        }
        Err(Failure(StatusCode::UNAUTHORIZED, "User cannot access the resource.".into()))
    }

    pub async fn answer(&self, request: Request) -> Response {
        let Some(origin) = request.headers().get(header::ORIGIN).cloned() else { return self.admit(request).await };
        let asked =
            text(&request, header::ACCESS_CONTROL_REQUEST_METHOD).filter(|_| request.method() == Method::OPTIONS);
        let method = asked.unwrap_or(request.method().as_str());
        if !self.origins.iter().any(|known| known == "*" || known == &origin)
            || !self.methods.iter().any(|it| it == method)
        {
            let message =
                "pages may call this API only as access.control.allow.origin and access.control.allow.methods say";
            return Failure(StatusCode::FORBIDDEN, message.into()).into_response();
        }
        let mut response = match asked {
            Some(_) => {
                let methods = (header::ACCESS_CONTROL_ALLOW_METHODS, self.methods.join(","));
                [methods, (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization,content-type".into())].into_response()
            }
            None => self.admit(request).await,
        };
        let varies = (header::VARY, HeaderValue::from_static("origin"));
        response.headers_mut().extend([(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin), varies]);
        response
    }

    async fn admit(&self, mut request: Request) -> Response {
        // Kafka Connect takes a path with a slash at its end, or doubled, for the same.
        let parts: Vec<_> = request.uri().path().split('/').filter(|part| !part.is_empty()).collect();
        let (is_probe, path) = (parts.first() == Some(&"health"), format!("/{}", parts.join("/")));
        if let Ok(uri) = Uri::try_from(request.uri().query().map_or(path.clone(), |query| format!("{path}?{query}"))) {
            *request.uri_mut() = uri;
        }
        let verdict = self.check_host(&request).and_then(|()| self.check_login(&request));
        request.extensions_mut().insert(Admitted(verdict.is_ok()));
        let method = request.method().clone();
        let mut response = match verdict {
            Err(failure) if !is_probe => failure.into_response(),
            _ => self.router.call(request).await.unwrap_or_else(|never| match never {}),
        };
        let status = response.status();
        if status.as_u16() >= 400
            && response.headers().get(header::CONTENT_TYPE).is_none_or(|it| it != "application/json")
        {
            let allowed = response.headers_mut().remove(header::ALLOW);
            response = Failure(status, format!("HTTP {status}")).into_response();
            response.headers_mut().extend(allowed.map(|allowed| (header::ALLOW, allowed)));
        }
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"pgwake\""));
        }
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if method.is_safe() || !status.is_success() {
            tracing::debug!("{method} {path}: {status}");
        } else {
            tracing::info!("{method} {path}: {status}");
        }
        response
    }
}
