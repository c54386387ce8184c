//! Makes a request's options override the script's `#SBATCH` lines.
//!
//! The command line of `sbatch` can replace a value. But it cannot turn a switch off, and `sbatch`
//! refuses mutually exclusive options, so those are removed from the script.

use std::ops::Range;

use encoding_rs::mem::{decode_latin1, encode_latin1_lossy};

use super::description::{Choice, Setting};

const DIRECTIVE: &str = "#SBATCH";
/// Groups of mutually exclusive options: `sbatch` accepts at most one from each.
const MUTUALLY_EXCLUSIVE: [&[&str]; 3] = [
    &["mem", "mem-per-cpu", "mem-per-gpu"],
    &["exclusive", "oversubscribe"],
    &["cpus-per-task", "cpus-per-gpu"],
];
const SHORT: [(&str, &str); 7] = [
    ("-H", "hold"),
    ("-O", "overcommit"),
    ("-Q", "quiet"),
    ("-W", "wait"),
    ("-c", "cpus-per-task"),
    ("-k", "no-kill"),
    ("-s", "oversubscribe"),
];

/// The same as [`overrule`], for a script in any encoding that agrees with ASCII.
pub fn overrule_bytes(script: &[u8], components: &[Vec<Setting>], has_variables: bool) -> Vec<u8> {
    match str::from_utf8(script) {
        Ok(text) => overrule(text, components, has_variables).into(),
        // Latin-1 has a letter for every byte, so each comes back as it was.
        Err(_) => {
            let kept = overrule(&decode_latin1(script), components, has_variables);
            encode_latin1_lossy(&kept).into()
        }
    }
}

/// Returns the script without the options that each component's settings override. If the request
/// has environment variables, `--export` is rewritten so that it can add variables but not drop the
/// request's.
fn overrule(script: &str, components: &[Vec<Setting>], has_variables: bool) -> String {
    let (mut kept, mut component, mut in_heading) = (String::new(), 0, true);
    for line in script.split_inclusive('\n') {
        in_heading &= line.trim().is_empty() || line.trim_start().starts_with('#');
        let Some(options) = line.strip_prefix(DIRECTIVE).filter(|_| in_heading) else {
            kept += line;
            continue;
        };
        let options = &if has_variables { exporting_all(options) } else { options.into() };
        let words = words(options);
        if words
            .first()
            .is_some_and(|it| ["hetjob", "packjob"].contains(&&*options[it.clone()].to_lowercase()))
        {
            component += 1;
        }
        let settings = components.get(component).map_or(&[][..], Vec::as_slice);
        kept += DIRECTIVE;
        kept += &without(options, words, |option| is_overruled(option, settings));
    }
    kept
}

fn exporting_all(options: &str) -> String {
    let (mut kept, words) = (options.to_owned(), words(options));
    for (index, word) in words.iter().enumerate().rev() {
        let value = match &options[word.clone()] {
            "--export" => words.get(index + 1).cloned(),
            text => text.starts_with("--export=").then(|| word.start + "--export=".len()..word.end),
        };
        let Some(value) = value else { continue };
        match &*options[value.clone()].replace(['"', '\''], "").to_uppercase() {
            "NONE" | "NIL" => kept.replace_range(value, "ALL"),
            list if list.split(',').next() == Some("ALL") => {}
            _ => kept.insert_str(value.start, "ALL,"),
        }
    }
    kept
}

fn is_overruled(option: &str, settings: &[Setting]) -> bool {
    let overrules = |setting: &Setting| match setting.choice {
        Choice::Off => setting.option == option,
        _ => {
            setting.option != option
                && MUTUALLY_EXCLUSIVE
                    .iter()
                    .any(|it| it.contains(&option) && it.contains(&&*setting.option))
        }
    };
    // `--wait` and `--quiet` always go, because the caller needs the job's id at once.
    ["wait", "quiet"].contains(&option) || settings.iter().any(overrules)
}

fn without(
    options: &str,
    words: Vec<Range<usize>>,
    should_remove: impl Fn(&str) -> bool,
) -> String {
    let (mut kept, mut from, mut words) = (String::new(), 0, words.into_iter());
    while let Some(range) = words.next() {
        let word = &options[range.clone()];
        let (option, has_value) = match word.strip_prefix("--") {
            Some(long) => long.split_once('=').map_or((long, false), |(name, _)| (name, true)),
            None if word.starts_with("-c") => ("cpus-per-task", word.len() > 2),
            None => (SHORT.iter().find(|(short, _)| *short == word).map_or("", |it| it.1), false),
        };
        if should_remove(option) {
            let takes_next =
                !has_value && (option.starts_with("mem") || option.starts_with("cpus"));
            kept += &options[from..range.start];
            from = takes_next.then(|| words.next()).flatten().unwrap_or(range).end;
        }
    }
    kept + &options[from..]
}

/// Splits a line as `sbatch` does: at blanks outside quotes, stopping at a comment.
fn words(line: &str) -> Vec<Range<usize>> {
    let (mut words, mut start, mut quote, mut escaped) = (Vec::new(), None, None, false);
    for (at, letter) in line.char_indices().chain([(line.len(), '\n')]) {
        let is_comment = letter == '#' && quote.is_none() && !escaped;
        if is_comment || letter == '\n' || (letter.is_ascii_whitespace() && quote.is_none()) {
            words.extend(start.take().map(|start| start..at));
            if is_comment {
                break;
            }
        } else {
            start.get_or_insert(at);
        }
        if !escaped && "\"'".contains(letter) && quote.is_none_or(|open| open == letter) {
            quote = quote.xor(Some(letter));
        }
        escaped = !escaped && letter == '\\';
    }
    words
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn settings() -> Vec<Vec<Setting>> {
        let setting =
            |option: &str, choice| Setting { option: option.into(), choice, source: String::new() };
        vec![vec![setting("hold", Choice::Off), setting("mem-per-cpu", Choice::Is("1".into()))]]
    }

    #[test]
    fn only_what_is_overruled_goes() {
        let script = "#!/bin/sh\n#SBATCH -H --mem 2G -J 'a --hold' --mem=1G -W # --hold\n\n\
                      #SBATCH hetjob\n#SBATCH --hold\ntrue\n#SBATCH --wait";
        assert_eq!(
            overrule(script, &settings(), false),
            "#!/bin/sh\n#SBATCH   -J 'a --hold'   # --hold\n\n#SBATCH hetjob\n#SBATCH --hold\ntrue\n#SBATCH --wait"
        );
    }

    #[test]
    fn a_script_cannot_drop_the_requests_variables() {
        let script = "#SBATCH --export=NONE --export 'A=b c' --export=all,B=1";
        assert_eq!(
            overrule(script, &[], true),
            "#SBATCH --export=ALL --export ALL,'A=b c' --export=all,B=1"
        );
    }

    #[test]
    fn fuzzed_scripts_keep_their_lines() {
        let script =
            "#!/bin/sh\n#SBATCH -H --mem 2G -J 'a b' --export=NONE -c2 # c\n#SBATCH hetjob\nx";
        crate::seeded::fuzz!(&[script], |script| {
            let kept = overrule(script, &settings(), true);
            assert_eq!(kept.matches('\n').count(), script.matches('\n').count());
        });
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn lines_and_the_body_stay_whatever_the_heading(
            heading in "(#SBATCH( |--hold|--export|NONE|--mem|=|-J|é|'|\"|\\\\|#){0,8}\n){0,3}",
            body in "x(#SBATCH --hold|\n|é){0,5}",
        ) {
            let script = format!("#!/bin/sh\n{heading}{body}");
            let kept = overrule(&script, &settings(), true);
            prop_assert!(kept.ends_with(&body) && kept.lines().count() == script.lines().count());
            prop_assert_eq!(overrule(&script, &[], false), script);
        }
    }
}
