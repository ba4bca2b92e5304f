use super::*;

const TOKEN: &str = "0123456789abcdef";
const BEARER: (&str, &str) = ("authorization", "Bearer 0123456789abcdef");

fn create_policy(listen: &str, url: Option<&str>, public: bool) -> AccessPolicy {
    AccessPolicy::new(
        AccessToken::new(TOKEN).unwrap(),
        listen.parse().unwrap(),
        url,
        "bench",
        public,
    )
    .unwrap()
}

fn get_status(
    access: &AccessPolicy,
    request: &str,
    host: &str,
    extra_headers: &[(&'static str, &str)],
) -> u16 {
    let (method, path) = request.split_once(' ').unwrap();
    let headers = [("host", host)]
        .iter()
        .chain(extra_headers)
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
    access
        .authorize_request(&method.parse().unwrap(), &path.parse().unwrap(), &headers)
        .map_or_else(|error| error.status.as_u16(), |_| 200)
}

#[test]
fn anonymous_reads_require_loopback_or_public() {
    let get_statuses = |access: AccessPolicy, host| {
        [&[][..], &[BEARER]]
            .map(|extra_headers| get_status(&access, "GET /runs", host, extra_headers))
    };
    assert_eq!(
        get_statuses(create_policy("127.0.0.1:80", None, false), "localhost:9"),
        [200, 200]
    );
    assert_eq!(
        get_statuses(create_policy("0.0.0.0:80", None, false), "localhost"),
        [401, 200]
    );
    assert_eq!(
        get_statuses(create_policy("0.0.0.0:80", None, true), "BENCH:80"),
        [200, 200]
    );
    assert_eq!(
        get_statuses(
            create_policy("127.0.0.1:80", Some("https://perf.example"), false),
            "127.0.0.1:80"
        ),
        [401, 200]
    );
}

#[test]
fn unknown_hosts_are_rejected_even_with_token() {
    for host in [
        "evil.example",
        "localhost.evil.example",
        "127.0.0.1.evil.example",
        "evil@localhost",
        "192.0.2.1",
        "",
    ] {
        assert_eq!(
            get_status(
                &create_policy("127.0.0.1:80", None, true),
                "GET /",
                host,
                &[BEARER]
            ),
            403,
            "{host}"
        );
    }
    assert_eq!(
        get_status(
            &create_policy("[::]:80", None, true),
            "GET /",
            "[2001:db8::1]:80",
            &[]
        ),
        200
    );
}

#[test]
fn session_writes_require_same_origin() {
    let access = create_policy("127.0.0.1:80", None, true);
    let cookie = access.create_session_cookie();
    let cookie = cookie.split(';').next().unwrap();
    let post = |extra_headers: &[(&'static str, &str)]| {
        get_status(&access, "POST /jobs", "localhost:80", extra_headers)
    };
    let own_origin = ("origin", "http://localhost:80");
    assert_eq!(
        [post(&[BEARER]), post(&[("cookie", cookie), own_origin])],
        [200, 200]
    );
    assert_eq!(
        [
            post(&[]),
            post(&[own_origin]),
            post(&[("authorization", "Bearer 0123456789abcdeg")])
        ],
        [401; 3]
    );
    assert_eq!(
        post(&[("cookie", &cookie.replace('=', "=9")), own_origin]),
        401
    );
    let expired = format!(
        "{}=1.{}",
        access.get_cookie_name(),
        access.token.sign_message("1")
    );
    assert_eq!(post(&[("cookie", &expired), own_origin]), 401);
    for foreign in [
        ("origin", "http://localhost:81"),
        ("origin", "null"),
        ("accept", "*/*"),
    ] {
        assert_eq!(post(&[("cookie", cookie), foreign]), 403);
    }
    assert_eq!(post(&[BEARER, ("sec-fetch-site", "cross-site")]), 403);
}

#[test]
fn feed_key_authorizes_only_feed() {
    let access = create_policy("0.0.0.0:80", None, false);
    let feed = access.format_feed_url(true);
    let get_feed_status = |path: &str| get_status(&access, &format!("GET {path}"), "bench", &[]);
    assert_eq!(
        [
            get_feed_status(&feed),
            get_feed_status(&access.format_feed_url(false)),
            get_feed_status(&feed.replace("feed.atom", "runs"))
        ],
        [200, 401, 401]
    );
}
