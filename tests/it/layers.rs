//! The arrows of docs/contributing/architecture.md, and the absence of import cycles within each layer.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::harness::in_checkout;

/// Each may use those after it, except the ones beside its name.
const LAYERS: &[(&str, &[&str])] = &[
    ("cli", &["api", "control", "reconcile", "store"]),
    ("server", &[]),
    ("api", &["slurm", "provider", "agent"]),
    ("control", &[]),
    ("config", &[]),
    ("events", &[]),
    ("identity", &["store"]),
    ("jobs", &["provider", "steps"]),
    ("steps", &["sessions", "agent"]),
    ("sessions", &[]),
    ("operation", &["reconcile", "slurm", "provider"]),
    ("reconcile", &[]),
    ("storage", &["slurm"]),
    ("slurm", &["provider"]),
    ("provider", &[]),
    ("images", &["placement", "agent", "store"]),
    ("placement", &[]),
    ("agent", &["store"]),
    ("store", &[]),
    ("cluster", &[]),
];
const ONLY_FOR_TESTS: [&str; 7] =
    ["generated", "manual", "released", "seeded", "simulation", "snapshots", "tests"];

/// A path from the crate's root, such as `["store", "nodes", "Model"]`.
type Name = Vec<String>;

/// The code of each module, without comments and tests.
fn modules(path: &Path, name: Name) -> BTreeMap<Name, String> {
    let Ok(entries) = fs::read_dir(path) else {
        let text = fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code = code.filter(|line| !line.trim_start().starts_with("//"));
        return [(name, Vec::from_iter(code).join("\n"))].into();
    };
    let files = entries.map(|entry| entry.unwrap().path());
    let sources = files.filter(|it| it.is_dir() || it.extension().is_some_and(|it| it == "rs"));
    let of_source = |source: std::path::PathBuf| match source.file_stem().unwrap().to_str().unwrap()
    {
        stem if ONLY_FOR_TESTS.contains(&stem) || stem == "main" => BTreeMap::new(),
        "mod" | "lib" => modules(&source, name.clone()),
        stem => modules(&source, [name.clone(), vec![stem.into()]].concat()),
    };
    sources.flat_map(of_source).collect()
}

/// Reads one path or `use` tree from the start of `text`, and adds each of its leaves to `found`.
fn read_tree<'a>(text: &'a str, mut path: Name, found: &mut Vec<Name>) -> &'a str {
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = rest.trim_start_matches([',', ' ', '\n']);
            if let Some(after) = rest.strip_prefix('}') {
                return after;
            }
            rest = read_tree(rest, path.clone(), found);
            rest = &rest[rest.find([',', '}']).unwrap()..];
        }
    }
    let (word, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap());
    match word {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" | "" => {}
        _ => path.push(word.into()),
    }
    match rest.strip_prefix("::") {
        Some(rest) => return read_tree(rest, path, found),
        None => found.push(path),
    }
    rest
}

/// All that the code of `module` names by a path that begins with one of `starts`.
fn names_in(module: &Name, code: &str, starts: &[&str]) -> Vec<Name> {
    let mut found = Vec::new();
    for (at, _) in starts.iter().flat_map(|start| code.match_indices(start)) {
        if !code[..at].ends_with(|c: char| c.is_alphanumeric() || "_:".contains(c)) {
            read_tree(code[at..].trim_start_matches("use "), module.clone(), &mut found);
        }
    }
    found
}

/// The pairs of sibling modules of which the first uses the second.
fn arrows() -> BTreeSet<(Name, Name)> {
    let (modules, mut arrows) = (modules(&in_checkout("src"), Name::new()), BTreeSet::new());
    // An item that a parent takes from one of its children counts as that child's.
    let mut origins = BTreeMap::new();
    for (module, code) in &modules {
        for name in names_in(module, code, &["use "]) {
            if name
                .get(..=module.len())
                .is_some_and(|it| it.starts_with(module) && modules.contains_key(it))
            {
                origins.insert([&module[..], &name[name.len() - 1..]].concat(), name);
            }
        }
    }
    for (module, code) in &modules {
        for name in names_in(module, code, &["crate::", "super::"]) {
            let name = (1..=name.len()).find_map(|end| origins.get(&name[..end])).unwrap_or(&name);
            let shared = module.iter().zip(name).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (module.get(..=shared), name.get(..=shared))
                && modules.contains_key(to)
            {
                arrows.insert((from.to_vec(), to.to_vec()));
            }
        }
    }
    arrows
}

#[test]
fn every_spelling_of_a_path_is_seen() {
    let code = "use crate::{a::{self, B as C}, d::*};\nfn f() { super::super::e::g(); }";
    let module = ["x", "y", "z"].map(String::from).into();
    let found = names_in(&module, code, &["crate::", "super::"]);
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.join("::"))), ["a", "a::B", "d", "x::e::g"]);
}

#[test]
fn no_arrow_points_back() {
    let position = |name: &str| LAYERS.iter().position(|(layer, _)| *layer == name);
    for entry in fs::read_dir(in_checkout("src")).unwrap().map(|it| it.unwrap().path()) {
        let name = entry.file_name().unwrap().to_str().unwrap();
        let is_known = position(name).is_some() || ONLY_FOR_TESTS.contains(&name);
        assert!(is_known || !entry.is_dir(), "{name} is missing from LAYERS");
    }
    let points_back = |(from, to): &(Name, Name)| match (position(&from[0]), position(&to[0])) {
        (Some(user), Some(used)) => used < user || LAYERS[user].1.contains(&&*to[0]),
        _ => false,
    };
    assert_eq!(Vec::from_iter(arrows().into_iter().filter(points_back)), []);
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    let mut arrows = arrows();
    assert!(arrows.len() > 300, "only {} imports were found", arrows.len());
    // An arrow on a cycle has another that leads to it, and another that leads on from it.
    loop {
        let (before, (froms, tos)): (_, (BTreeSet<_>, BTreeSet<_>)) =
            (arrows.len(), arrows.iter().cloned().unzip());
        arrows.retain(|(from, to)| tos.contains(from) && froms.contains(to));
        if arrows.len() == before {
            break;
        }
    }
    let described =
        arrows.iter().map(|(from, to)| format!("{} uses {}", from.join("::"), to.join("::")));
    assert_eq!(Vec::from_iter(described), [""; 0]);
}
