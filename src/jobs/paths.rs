//! Expands the `%` patterns in a job's file names, as slurmstepd does.

use super::Job;

/// The value that Slurm substitutes for `%a` outside an array.
const NO_TASK: u32 = 0xffff_fffe;

impl Job {
    /// Expands `pattern` to an absolute path. A pattern whose value is not known yet, such as a
    /// pending job's node, stays as it is.
    pub fn expand(&self, pattern: &str) -> String {
        let name = match pattern.contains('\\') {
            true => unescape(pattern),
            false => self.fill(pattern),
        };
        match name.is_empty() || name.starts_with('/') {
            true => name,
            false => format!("{}/{name}", self.workdir),
        }
    }

    fn fill(&self, pattern: &str) -> String {
        let (mut name, mut rest) = (String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            let (width, after) =
                after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
            let value = after.chars().next().and_then(|letter| self.value_of(letter, width));
            name += before;
            name += &value.clone().unwrap_or_else(|| format!("%{width}"));
            rest = if value.is_some() { &after[1..] } else { after };
        }
        name + rest
    }

    fn value_of(&self, letter: char, width: &str) -> Option<String> {
        let width = width.parse().unwrap_or(0).min(10);
        let padded = |number: u32| Some(format!("{number:0width$}"));
        match letter {
            'a' | 'j' | 'J' if !self.waiting_tasks.is_empty() => None,
            'A' if self.array_id != 0 => padded(self.array_id),
            'A' | 'j' | 'J' => padded(self.id),
            'a' => padded(self.array_task.unwrap_or(NO_TASK)),
            'n' | 't' => padded(0),
            'N' => Some(self.batch_host.clone()).filter(|host| !host.is_empty()),
            's' => Some("batch".into()),
            'u' => Some(self.user.clone()),
            'x' => Some(self.name.clone()),
            '%' => Some("%".into()),
            _ => None,
        }
    }
}

/// Removes backslashes as Slurm does: a doubled backslash becomes one, and a single one is dropped.
/// Any backslash also turns pattern expansion off.
fn unescape(pattern: &str) -> String {
    pattern.split("\\\\").map(|part| part.replace('\\', "")).collect::<Vec<_>>().join("\\")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn job() -> Job {
        let (name, workdir) = ("é%j".into(), "/w".into());
        Job { id: 14, array_id: 12, array_task: Some(3), name, workdir, ..Job::default() }
    }

    #[test]
    fn patterns_are_filled_once() {
        assert_eq!(job().expand("%x.%A_%3a.%j%%.%N%q%"), "/w/é%j.12_003.14%.%N%q%");
        assert_eq!(job().expand("/a\\%j"), "/a%j");
    }

    #[test]
    fn fuzzed_patterns_keep_their_folder_and_their_ending() {
        crate::seeded::fuzz!(&["%x.%A_%3a.%j%%.%N", "a\\%j"], |pattern| {
            let path = job().expand(&format!("./{pattern}.out"));
            assert!(path.starts_with("/w/./") && path.ends_with(".out"), "{path}");
        });
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn doubling_every_percent_sign_keeps_any_name(name in "/[%0-9jaé\n ]{0,12}") {
            prop_assert_eq!(job().expand(&name.replace('%', "%%")), name.clone());
            prop_assert!(job().expand(&name).len() <= name.len() * 10);
        }
    }
}
