//! Matches an HTTP request to the gRPC method whose `google.api.http` annotation describes it.

use http::Method;
use http::uri::PathAndQuery;
use percent_encoding::percent_decode_str;
use prost_reflect::MethodDescriptor;

use crate::pb::POOL;
use crate::pb::api::{HttpRule, http_rule::Pattern};

pub struct Routes(Vec<Route>);

pub struct Route {
    pub method: MethodDescriptor,
    pub grpc_path: PathAndQuery,
    /// The field that the body fills, `*` for the whole request, or empty for none.
    pub body: String,
    http_method: Method,
    template: Template,
}

/// The request field that the path names, and its value.
pub type Captured<'a> = Option<(&'a str, String)>;

/// A path template, `before{field=pattern}after`, where `after` may end in `:verb`. No route has
/// two variables.
struct Template {
    before: String,
    variable: Option<(String, String)>,
    after: String,
}

impl Routes {
    pub fn from_annotations() -> Self {
        let methods = POOL.services().flat_map(|service| service.methods().collect::<Vec<_>>());
        let mut routes: Vec<Route> = methods.filter_map(Route::annotated).collect();
        // Longer suffixes go first, so that `operations/x:cancel` is not read as the id `x:cancel`.
        routes.sort_by_key(|route| std::cmp::Reverse(route.template.after.len()));
        Self(routes)
    }

    pub fn find(&self, method: &Method, path: &str) -> Option<(&Route, Captured<'_>)> {
        let path = percent_decode_str(path).decode_utf8().ok()?;
        let find = |path: &str| {
            let mut candidates = self.0.iter().filter(|route| route.http_method == method);
            candidates.find_map(|route| Some((route, route.template.capture(path)?)))
        };
        // Google serves operations and locations under each version of its API.
        let is_googles = |(route, _): &(&Route, _)| route.method.full_name().starts_with("google.");
        find(&path)
            .or_else(|| find(&format!("/v1/{}", path.strip_prefix("/v1beta/")?)).filter(is_googles))
    }
}

/// The HTTP method, the path template and the body's field in a method's annotation.
pub fn http_route(method: &MethodDescriptor) -> Option<(Method, String, String)> {
    let options = method.options();
    let rule =
        options.get_extension(&method.parent_pool().get_extension_by_name("google.api.http")?);
    let rule: HttpRule = rule.as_message()?.transcode_to().ok()?;
    let (verb, template) = match rule.pattern? {
        Pattern::Get(path) => (Method::GET, path),
        Pattern::Put(path) => (Method::PUT, path),
        Pattern::Post(path) => (Method::POST, path),
        Pattern::Delete(path) => (Method::DELETE, path),
        Pattern::Patch(path) => (Method::PATCH, path),
        Pattern::Custom(custom) => (custom.kind.parse().ok()?, custom.path),
    };
    Some((verb, template, rule.body))
}

impl Route {
    fn annotated(method: MethodDescriptor) -> Option<Self> {
        let (http_method, template, body) = http_route(&method)?;
        let grpc_path =
            format!("/{}/{}", method.parent_service().full_name(), method.name()).parse().ok()?;
        Some(Self { method, grpc_path, body, http_method, template: Template::parse(&template) })
    }
}

impl Template {
    fn parse(template: &str) -> Self {
        let (before, rest) = template.split_once('{').unwrap_or((template, ""));
        let (variable, after) = rest.split_once('}').unwrap_or_default();
        let variable =
            variable.split_once('=').map(|(field, pattern)| (field.into(), pattern.into()));
        Self { before: before.into(), variable, after: after.into() }
    }

    fn capture(&self, path: &str) -> Option<Captured<'_>> {
        let value = path.strip_prefix(&self.before)?.strip_suffix(&self.after)?;
        let Some((field, pattern)) = &self.variable else {
            return value.is_empty().then_some(None);
        };
        let (given, wanted) = (value.split('/'), pattern.split('/'));
        let fits = given.clone().count() == wanted.clone().count()
            && given.zip(wanted).all(|(given, wanted)| wanted == "*" || given == wanted);
        fits.then(|| Some((field.as_str(), value.to_owned())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_find_their_methods() {
        let routes = Routes::from_annotations();
        let find = |method: Method, path| {
            routes.find(&method, path).map(|(route, at)| (route.method.name(), at))
        };
        let name = |value: &str| Some(("name", value.to_owned()));
        let operation = "projects/p/locations/l/operations/o";
        assert_eq!(
            find(Method::GET, "/v1/projects/p/locations/l/operations/o"),
            Some(("GetOperation", name(operation)))
        );
        assert_eq!(
            find(Method::GET, "/v1/projects/p/locations/l/operations/o:watch"),
            Some(("WatchOperation", name(operation)))
        );
        assert_eq!(
            find(Method::GET, "/v1/projects/a.com%3Ab/locations"),
            Some(("ListLocations", name("projects/a.com:b")))
        );
        assert_eq!(find(Method::POST, "/v1/server:stop"), Some(("StopServer", None)));
        assert_eq!(find(Method::PUT, "/v1/projects/p/locations/l/clusters"), None);
    }

    #[test]
    fn fuzzed_addresses_are_unknown_bound_or_invalid() {
        let routes = Routes::from_annotations();
        let samples = [
            "/v1/projects/p/locations/l/clusters?pageSize=5&filter=a%3Db&$alt=json",
            "/v1/projects/p/locations/l/clusters/c?updateMask=labels&requestId=x",
            "/v1/projects/p/locations/l/clusters/c/jobs/1_2:wait?timeout=1.5s&timeout.seconds=1",
        ];
        crate::seeded::fuzz!(&samples, |address| {
            let (path, query) = address.split_once('?').unwrap_or((address, ""));
            for method in [Method::GET, Method::PATCH, Method::POST] {
                if let Some((route, captured)) = routes.find(&method, path)
                    && let Err(error) =
                        super::super::bind::bind(route, captured, query, Default::default())
                {
                    assert_eq!(error.kind, crate::error::Kind::Invalid);
                }
            }
        });
    }
}
