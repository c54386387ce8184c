//! Generates the manual's list of calls from the `.proto` files and the table of roles.

use prost_reflect::{DescriptorPool, FileDescriptor, MethodDescriptor, ServiceDescriptor};

use super::rest::http_route;
use super::roles;
use crate::generated::{assert_is_current, table};
use crate::pb::COMMENTED_DESCRIPTORS;

const TOP: &str = "# Calls

This page is generated from [`proto/`](../../proto), where each service's file also describes its fields. [The API](api.md) explains what the calls have in common.

A role counts in the project that the request names. Google's calls are served as `v1beta` too.
";

fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let places = &file.file_descriptor_proto().source_code_info.as_ref().unwrap().location;
    let text = places.iter().find(|place| place.path == path).unwrap().leading_comments();
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn route(method: &MethodDescriptor) -> String {
    let route = http_route(method);
    route.map_or("Only over gRPC".into(), |(verb, template, _)| format!("`{verb} {template}`"))
}

fn section(service: &ServiceDescriptor) -> String {
    let file = service.parent_file();
    let rows = Vec::from_iter(service.methods().map(|method| {
        let purpose = comment(&file, method.path());
        assert!(!purpose.is_empty(), "{} has no comment", method.full_name());
        [method.name().into(), purpose, roles::least_role(&method), route(&method)]
    }));
    format!(
        "\n## {}\n\n`{}` is in [`{name}`](../../proto/{name}). {}",
        service.name(),
        service.full_name(),
        comment(&file, service.path()),
        name = file.name(),
    )
    .trim_end()
    .to_owned()
        + "\n"
        + &table(["Call", "Does", "Role", "Route"], &rows)
}

#[test]
fn the_manuals_list_of_calls_is_current() {
    let pool = DescriptorPool::decode(COMMENTED_DESCRIPTORS).unwrap();
    let mut services =
        Vec::from_iter(pool.services().filter(|it| !it.full_name().contains("v1beta")));
    services.sort_by_key(|service| service.full_name().to_owned());
    let text = format!("{TOP}{}", String::from_iter(services.iter().map(section)));
    assert_is_current("docs/reference/calls.md", &text);
}
