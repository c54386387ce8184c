//! The arrows of docs/architecture.md.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::in_checkout;

/// Each may use those after it, except the ones beside its name.
const LAYERS: &[(&str, &[&str])] = &[
    ("cli", &["api", "control", "nodes", "store"]),
    ("server", &[]),
    ("api", &["slurm", "provider", "agent"]),
    ("control", &[]),
    ("config", &[]),
    ("keeper", &[]),
    ("jobs", &["provider"]),
    ("steps", &[]),
    ("operation", &["nodes", "slurm", "provider"]),
    ("nodes", &[]),
    ("storage", &["slurm"]),
    ("slurm", &["provider"]),
    ("provider", &[]),
    ("placement", &[]),
    ("agent", &["store"]),
    ("store", &[]),
    ("cluster", &[]),
];
const ONLY_FOR_TESTS: [&str; 3] = ["released", "seeded", "snapshots"];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().unwrap() == "tests" => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.into())),
    }
}

#[test]
fn no_arrow_points_back() {
    let mut wrong = Vec::new();
    for entry in fs::read_dir(in_checkout("src")).unwrap().map(|it| it.unwrap().path()) {
        if !entry.is_dir() || ONLY_FOR_TESTS.iter().any(|name| entry.ends_with(name)) {
            continue;
        }
        let at = LAYERS.iter().position(|(name, _)| entry.ends_with(name)).expect("a known layer");
        let above = LAYERS[..at].iter().map(|(name, _)| name);
        for file in sources(&entry) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let is_used = |name: &&&str| {
                ["::", ";"].iter().any(|end| code.contains(&format!("crate::{name}{end}")))
            };
            let used = above.clone().chain(LAYERS[at].1).filter(is_used);
            wrong.extend(used.map(|name| format!("{} uses {name}", file.display())));
        }
    }
    assert_eq!(wrong, [""; 0]);
}
