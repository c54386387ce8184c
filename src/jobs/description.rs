//! A job to submit, in the words of `sbatch`, which its `#SBATCH` lines use too.

use std::collections::BTreeMap;

use super::{Answer, Refusal};
use crate::slurm::Code;
use crate::words::quoted;

pub const MAX_COMPONENTS: usize = 128;
/// The kernel's limit on one argument or variable, less some room.
const MAX_WORD_BYTES: usize = 127 << 10;
const MAX_COMMAND_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 200;
/// With these, `sbatch` would not run this script, or would not return its id.
const NOT_FOR_CALLERS: [&str; 9] =
    ["export", "export-file", "help", "quiet", "test-only", "usage", "version", "wait", "wrap"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    pub script: String,
    /// Names the job if nothing else does.
    pub script_name: String,
    pub arguments: Vec<String>,
    /// Laid over the user's `HOME`, `PATH` and the like.
    pub environment: BTreeMap<String, String>,
    /// More than one makes the job heterogeneous.
    pub components: Vec<Vec<Setting>>,
    /// Whom the request says that the job is for, by name or number. It must be the caller.
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setting {
    /// A long option, without its dashes.
    pub option: String,
    pub choice: Choice,
    /// Where the request has it, for errors.
    pub source: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Choice {
    Is(String),
    On,
    /// Not even if the script asks for it.
    Off,
}

impl Setting {
    /// From `--nodes=2` or `--hold`.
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
            Some(name) if NOT_FOR_CALLERS.iter().any(|it| it.starts_with(name)) => {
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

    /// Refuses what would not reach the job as it was sent. No error repeats a variable's value.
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
