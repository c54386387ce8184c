//! The web console's files. They hold no data: the page calls the public API with its user's token.

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use http::header;

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!($name))),*] };
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = files![
    "index.html", "console.css", "icon.svg", "actions.js", "api.js", "caller.js", "connection.js",
    "dom.js", "main.js", "oidc.js", "pages/amounts.js", "pages/cluster.js", "pages/clusters.js",
    "pages/edit.js", "pages/events.js", "pages/fleet.js", "pages/health.js", "pages/history.js",
    "pages/job-words.js", "pages/job.js", "pages/jobs.js", "pages/maintenance.js", "pages/nodes.js",
    "pages/operations.js", "pages/overview.js", "pages/placements.js", "pages/plan.js",
    "pages/usage.js", "parts.js", "sign-in.js", "text.js", "token.js", "visit.js", "yaml.js",
];

/// The Content Security Policy: load nothing from other origins, and never turn text into markup or
/// code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}

pub fn routes() -> Router {
    let to_console = get(async || Redirect::temporary("console/"));
    let start = Router::new().route("/", to_console.clone()).route("/console", to_console);
    FILES.iter().fold(start, |router, &(name, text)| {
        let headers = [
            (header::CONTENT_TYPE, media_type(name)),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let path = format!("/console/{}", name.trim_end_matches("index.html"));
        router.route(&path, get(async move || (headers, text)))
    })
}
