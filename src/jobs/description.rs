//! A job to submit, expressed as `sbatch` options, which a script's `#SBATCH` lines use too.

use std::collections::BTreeMap;

use super::{Answer, Refusal};
use crate::cluster::names::digest;
use crate::slurm::Code;
use crate::words::quoted;

pub const MAX_COMPONENTS: usize = 128;
/// The kernel's limit on one argument or environment variable, less a margin.
const MAX_WORD_BYTES: usize = 127 << 10;
const MAX_COMMAND_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 200;
/// Options that a request may not use: with them, `sbatch` would not run the script or would not
/// return the job's id.
const FORBIDDEN_OPTIONS: [&str; 9] =
    ["export", "export-file", "help", "quiet", "test-only", "usage", "version", "wait", "wrap"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    pub script: Vec<u8>,
    /// The script's file name, which is also the job's default name.
    pub script_name: String,
    pub arguments: Vec<String>,
    /// Variables that add to and override the user's `HOME`, `PATH` and the like.
    pub environment: BTreeMap<String, String>,
    /// The options of each component. More than one component makes the job heterogeneous.
    pub components: Vec<Vec<Setting>>,
    /// The users that the request names as the job's owner, by name or uid. Each must be the
    /// caller.
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// A long option, without its dashes.
    pub option: String,
    pub choice: Choice,
    /// Where in the request the setting came from, for error messages.
    pub source: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Choice {
    Is(String),
    On,
    /// The option is off, even if the script asks for it.
    Off,
}

impl Setting {
    /// Parses a long option such as `--nodes=2` or `--hold`.
    pub fn parse(word: &str, source: String) -> Answer<Self> {
        let (option, choice) = match word.split_once('=') {
            Some((option, value)) => (option, Choice::Is(value.into())),
            None => (word, Choice::On),
        };
        let is_plain = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
        };
        let why = match option.strip_prefix("--").filter(is_plain) {
            Some(name) if FORBIDDEN_OPTIONS.iter().any(|it| it.starts_with(name)) => {
                format!(
                    "`--{name}` cannot be used here: a request has a script and variables of its own, and gets an id back"
                )
            }
            Some(name) => return Ok(Self { option: name.into(), choice, source }),
            None => format!("{} is not a long option of sbatch, such as `--nodes=2`", quoted(word)),
        };
        Err(Refusal::bad_request(source, why))
    }

    pub fn word(&self) -> Option<String> {
        match &self.choice {
            Choice::Is(value) => Some(format!("--{}={value}", self.option)),
            Choice::On => Some(format!("--{}", self.option)),
            Choice::Off => None,
        }
    }
}

impl Description {
    pub fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.components.iter().flatten()
    }

    pub fn file_name(&self) -> &str {
        if self.script_name.is_empty() { "script" } else { &self.script_name }
    }

    /// Tells one job from another. Variables are left out, since a retry often has other ones.
    pub fn digest(&self) -> String {
        let options = Vec::from_iter(self.settings().map(Setting::word));
        let words = serde_json::json!([digest(&self.script), self.arguments, options]);
        digest(words.to_string())
    }

    /// Refuses input that would not reach the job unchanged. No error message includes a variable's
    /// value.
    pub fn check(&self) -> Answer<()> {
        let refuse = |source: &str, why: String| Err(Refusal::bad_request(source, why));
        if self.script.is_empty() {
            return Err(Refusal::invalid(Code::NO_SCRIPT, "script", "the job has no script"));
        }
        if self.components.len() > MAX_COMPONENTS {
            return refuse("jobs", format!("a job has at most {MAX_COMPONENTS} components"));
        }
        let name = &self.script_name;
        if name.contains(['/', '\0'])
            || [".", ".."].contains(&&**name)
            || name.len() > MAX_NAME_BYTES
        {
            return refuse(
                "script_name",
                format!("must be a file's name of up to {MAX_NAME_BYTES} bytes, without a folder"),
            );
        }
        if self.arguments.iter().any(|word| word == ":") {
            return refuse(
                "arguments",
                "sbatch takes an argument `:` for the start of a component".into(),
            );
        }
        let options = self.settings().filter_map(|it| Some((it.source.as_str(), it.word()?)));
        let mut words: Vec<_> =
            options.chain(self.arguments.iter().map(|it| ("arguments", it.clone()))).collect();
        words.extend(
            self.environment.iter().map(|(name, value)| ("environment", format!("{name}={value}"))),
        );
        if words.iter().map(|(_, word)| word.len() + 9).sum::<usize>() > MAX_COMMAND_BYTES {
            let most = MAX_COMMAND_BYTES >> 20;
            return refuse(
                "environment",
                format!("options, arguments and variables are longer than {most} MiB in all"),
            );
        }
        if let Some((source, _)) =
            words.iter().find(|(_, it)| it.contains('\0') || it.len() > MAX_WORD_BYTES)
        {
            return refuse(
                source,
                format!("a value holds a NUL, or is longer than {} KiB", MAX_WORD_BYTES >> 10),
            );
        }
        let is_bad =
            |name: &&String| name.is_empty() || name.contains('=') || name.len() > MAX_NAME_BYTES;
        match self.environment.keys().find(is_bad) {
            Some(_) => refuse(
                "environment",
                format!("a variable's name must be 1 to {MAX_NAME_BYTES} bytes, without `=`"),
            ),
            None => Ok(()),
        }
    }
}
