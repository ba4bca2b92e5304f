//! Access control. It uses only the request line and headers, before the body is read.

#[cfg(test)]
mod tests;
mod token;

use std::net::{IpAddr, SocketAddr};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use perfbisect_system::{Error, Result};
pub use token::AccessToken;

use crate::request::HttpError;

const SESSION_SECONDS: i64 = 30 * 24 * 3600;

pub struct AccessPolicy {
    token: AccessToken,
    /// Reading needs no token.
    pub allows_anonymous_reads: bool,
    /// `Host` may be any IP address. DNS rebinding can point a foreign name at this server, but not
    /// a foreign address.
    accepts_any_ip_host: bool,
    host_names: Vec<String>,
    url: Option<Uri>,
}

fn parse_ip_address(host: &str) -> Option<IpAddr> {
    host.trim_start_matches('[')
        .trim_end_matches(']')
        .parse()
        .ok()
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || parse_ip_address(host).is_some_and(|address| address.is_loopback())
}

fn get_header_text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers
        .get(name)
        .map(|value| value.to_str().unwrap_or_default())
}

fn parse_dashboard_url(url: &str) -> Result<Uri> {
    let is_valid = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.path() == "/"
            && uri.query().is_none()
            && !url.contains('@')
    };
    url.parse().ok().filter(is_valid).ok_or_else(|| {
        Error::input("invalid dashboard URL")
            .hint("write it like https://perf.example.com, without a path")
    })
}

impl AccessPolicy {
    /// `url` is the dashboard's external URL, such as that of a proxy.
    pub fn new(
        token: AccessToken,
        listen: SocketAddr,
        url: Option<&str>,
        machine_name: &str,
        public: bool,
    ) -> Result<AccessPolicy> {
        let url = url.map(parse_dashboard_url).transpose()?;
        let is_local = listen.ip().is_loopback();
        let url_host = url.as_ref().and_then(Uri::host);
        Ok(AccessPolicy {
            token,
            // A proxy makes a loopback address reachable from elsewhere.
            allows_anonymous_reads: public || (is_local && url_host.is_none_or(is_loopback)),
            accepts_any_ip_host: !is_local,
            host_names: url_host
                .into_iter()
                .chain((!is_local).then_some(machine_name))
                .map(str::to_lowercase)
                .collect(),
            url,
        })
    }

    /// Rejects an unauthorized request. Otherwise returns whether the request has the token or a
    /// valid session.
    pub(crate) fn authorize_request(
        &self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
    ) -> Result<bool, HttpError> {
        if uri.path() == "/healthz" && method.is_safe() {
            return Ok(false);
        }
        let Some(host) = self.parse_allowed_host(headers) else {
            return Err(HttpError::new(
                StatusCode::FORBIDDEN,
                "the `Host` header does not match the dashboard; set its address with --url",
            ));
        };
        let has_token = self.has_bearer_token(headers);
        let is_authenticated = has_token || self.has_session(headers);
        // Browsers send `Origin` with every write, so a cookie without it did not come from the
        // dashboard's pages.
        let requires_origin = is_authenticated && !has_token;
        let lacks_origin = requires_origin && !headers.contains_key(header::ORIGIN);
        if !method.is_safe() && (lacks_origin || self.is_cross_origin(&host, headers)) {
            return Err(HttpError::new(
                StatusCode::FORBIDDEN,
                "requests from other sites are refused",
            ));
        }
        let feed_key = uri
            .query()
            .and_then(|query| query.strip_prefix("key="))
            .filter(|_| uri.path() == "/feed.atom");
        let is_readable = self.allows_anonymous_reads
            || uri.path().starts_with("/assets/")
            || feed_key.is_some_and(|key| self.token.verify_signature("feed", key));
        if is_authenticated || uri.path() == "/login" || (method.is_safe() && is_readable) {
            return Ok(is_authenticated);
        }
        Err(HttpError::new(
            StatusCode::UNAUTHORIZED,
            "this request requires the token, as `Authorization: Bearer TOKEN`",
        ))
    }

    /// The `Host` header, if it names this dashboard.
    fn parse_allowed_host(&self, headers: &HeaderMap) -> Option<Authority> {
        let host: Authority = get_header_text(headers, header::HOST)?.parse().ok()?;
        let name = host.host();
        let is_allowed = is_loopback(name)
            || self.host_names.contains(&name.to_lowercase())
            || (self.accepts_any_ip_host && parse_ip_address(name).is_some());
        (is_allowed && !host.as_str().contains('@')).then_some(host)
    }

    /// True if `Origin` or `Sec-Fetch-Site` is present and indicates another origin.
    fn is_cross_origin(&self, host: &Authority, headers: &HeaderMap) -> bool {
        let external_host = self.url.as_ref().and_then(Uri::authority);
        let is_own_origin = |origin: Uri| {
            origin
                .authority()
                .is_some_and(|authority| authority == host || Some(authority) == external_host)
        };
        let origin = get_header_text(headers, header::ORIGIN);
        let site = get_header_text(headers, "sec-fetch-site");
        origin.is_some_and(|origin| !origin.parse().is_ok_and(is_own_origin))
            || site.is_some_and(|site| !["same-origin", "none"].contains(&site))
    }

    fn has_bearer_token(&self, headers: &HeaderMap) -> bool {
        get_header_text(headers, header::AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .is_some_and(|(scheme, token)| {
                scheme.eq_ignore_ascii_case("bearer") && self.is_token(token)
            })
    }

    pub(crate) fn is_token(&self, text: &str) -> bool {
        AccessToken::derive_from(text).sign_message("token") == self.token.sign_message("token")
    }

    /// Cookies ignore ports, so two dashboards on one host need two names.
    fn get_cookie_name(&self) -> String {
        format!(
            "perfbisect-{:.8}",
            self.token.sign_message("cookie").to_hex()
        )
    }

    fn has_session(&self, headers: &HeaderMap) -> bool {
        let name = self.get_cookie_name() + "=";
        let cookies = headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let mut sessions = cookies
            .flat_map(|line| line.split(';'))
            .filter_map(|cookie| cookie.trim().strip_prefix(&name)?.split_once('.'));
        sessions.any(|(expiry, signature)| {
            expiry
                .parse()
                .is_ok_and(|expiry: i64| expiry > jiff::Timestamp::now().as_second())
                && self.token.verify_signature(expiry, signature)
        })
    }

    /// The `Set-Cookie` value that starts a session.
    pub(crate) fn create_session_cookie(&self) -> String {
        let expiry = (jiff::Timestamp::now().as_second() + SESSION_SECONDS).to_string();
        let signature = self.token.sign_message(&expiry);
        self.format_cookie(&format!("{expiry}.{signature}"), SESSION_SECONDS)
    }

    /// The `Set-Cookie` value that ends a session.
    pub(crate) fn create_expired_cookie(&self) -> String {
        self.format_cookie("", 0)
    }

    fn format_cookie(&self, value: &str, max_age: i64) -> String {
        let secure = if self.url.as_ref().and_then(Uri::scheme_str) == Some("https") {
            "; Secure"
        } else {
            ""
        };
        format!(
            "{}={value}; Max-Age={max_age}; Path=/; HttpOnly; SameSite=Lax{secure}",
            self.get_cookie_name()
        )
    }

    /// Feed readers cannot sign in, so the URL contains a key that authorizes only the feed.
    pub(crate) fn format_feed_url(&self, is_authenticated: bool) -> String {
        if self.allows_anonymous_reads || !is_authenticated {
            "/feed.atom".into()
        } else {
            format!("/feed.atom?key={}", self.token.sign_message("feed"))
        }
    }
}
