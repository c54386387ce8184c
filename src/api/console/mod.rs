//! The web console's files. They hold no data: the page calls the public API with its user's token.

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use http::header;

/// The Content Security Policy: load nothing from other origins, and never turn text into markup or
/// code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 10] = [
    ("", "text/html; charset=utf-8", include_str!("index.html")),
    ("console.css", "text/css; charset=utf-8", include_str!("console.css")),
    ("icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("api.js", SCRIPT, include_str!("api.js")),
    ("clusters.js", SCRIPT, include_str!("clusters.js")),
    ("dom.js", SCRIPT, include_str!("dom.js")),
    ("fleet.js", SCRIPT, include_str!("fleet.js")),
    ("main.js", SCRIPT, include_str!("main.js")),
    ("operations.js", SCRIPT, include_str!("operations.js")),
    ("parts.js", SCRIPT, include_str!("parts.js")),
];

pub fn routes() -> Router {
    let to_console = get(async || Redirect::temporary("console/"));
    let start = Router::new().route("/", to_console.clone()).route("/console", to_console);
    FILES.into_iter().fold(start, |router, (name, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(&format!("/console/{name}"), get(async move || (headers, text)))
    })
}
