//! Runs a fuzz test under libFuzzer, through bolero. Only `scripts/fuzz` builds this file.

use std::panic::{AssertUnwindSafe, RefUnwindSafe};
use std::path::PathBuf;
use std::{env, fs};

/// Adds `samples` to libFuzzer's corpus, and returns `check` as a function of raw bytes.
pub fn target(samples: &[&str], check: impl Fn(&str)) -> impl Fn(&[u8]) + RefUnwindSafe {
    let corpus = PathBuf::from(env::var_os("MUSTER_FUZZ_CORPUS").expect("a run by scripts/fuzz"));
    for (index, sample) in samples.iter().enumerate() {
        fs::write(corpus.join(format!("sample-{index}")), sample).unwrap();
    }
    // The first panic fails the whole run, so state that it leaves broken cannot hide a failure.
    let check = AssertUnwindSafe(check);
    move |bytes| (*check)(&String::from_utf8_lossy(bytes))
}
