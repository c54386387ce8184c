//! Reads the files and `KEY=VALUE` arguments that commands are given.

use anyhow::Result;

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

/// Reads a file, or standard input for `-`. Reads at most one byte past the size limit, which is
/// enough for the decoder to refuse the file.
pub fn read_file(file: &std::path::Path) -> Result<Vec<u8>> {
    use std::io::Read;
    let source: Box<dyn Read> =
        if file == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(crate::document::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads `NAME=VALUE`, or `NAME` for this process's own value if it has one.
pub fn variable(text: &str) -> Result<(String, Option<String>), &'static str> {
    Ok(match key_value(text) {
        Ok((name, value)) => (name, Some(value)),
        Err(_) if text.is_empty() => return Err("expected NAME or NAME=VALUE"),
        Err(_) => (text.into(), std::env::var(text).ok()),
    })
}

/// The virtualenv or conda environment that is active, and the variable that names it.
pub fn active_environment() -> Option<(&'static str, std::path::PathBuf)> {
    let named =
        |name: &'static str| Some((name, std::path::PathBuf::from(std::env::var_os(name)?)));
    ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(named)
        .find(|(_, path)| path.is_absolute() && path.is_dir())
}
