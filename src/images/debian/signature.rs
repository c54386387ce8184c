//! Checking Debian's signature on a suite's `InRelease` file, with `gpgv` or `sqv` as apt does.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Output;

use tokio::process::Command;

use crate::error::{IoContext, Kind, Result};
use crate::words::last_lines;

/// Where Debian's keys are, on a machine that has them and in their package.
pub const KEYRINGS: [&str; 2] = [
    "usr/share/keyrings/debian-archive-keyring.gpg",
    "usr/share/keyrings/debian-archive-keyring.pgp",
];

/// The fingerprints of the archive signing keys of Debian 12 and 13, as listed at
/// <https://ftp-master.debian.org/keys.html>. A keyring from a mirror is trusted only for these.
const ARCHIVE_KEYS: [&str; 2] =
    ["B8B80B5B623EAB6AD8775C45B7C5D7D6350947F8", "04B54C3CDCA79751B16BC6B5225629DF75B188BD"];

pub enum Trust {
    WholeKeyring,
    ArchiveKeysOnly,
}

/// Returns the text that is signed, and nothing that the file has around it.
pub async fn verify(signed: &[u8], keyring: &[u8], trust: Trust) -> Result<String> {
    let folder = tempfile::tempdir().doing("make a temporary folder")?;
    for (name, content) in [("signed", signed), ("keyring.gpg", keyring)] {
        std::fs::write(folder.path().join(name), content).doing("write a temporary file")?;
    }
    let (output, signers) = find_signers(folder.path()).await?;
    let is_trusted =
        |key: &String| matches!(trust, Trust::WholeKeyring) || ARCHIVE_KEYS.contains(&&**key);
    if !signers.iter().any(is_trusted) {
        let said = last_lines("the check said", &String::from_utf8_lossy(&output.stderr));
        return Err(Kind::Precondition
            .because(format!("its list of packages is not signed by Debian{said}")));
    }
    std::fs::read_to_string(folder.path().join("text")).doing("read the signed text")
}

/// The fingerprints of the keys in the keyring that have signed the file.
async fn find_signers(folder: &Path) -> Result<(Output, Vec<String>)> {
    let run = |program: &str, options: &[&str]| {
        let mut command = Command::new(program);
        command.args(options).args(["--keyring", "./keyring.gpg", "--output", "text", "signed"]);
        command.current_dir(folder).env("GNUPGHOME", folder).output()
    };
    let is_missing = |outcome: &std::io::Result<Output>| {
        outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound)
    };
    let gpgv = run("gpgv", &["--status-fd", "1"]).await;
    if !is_missing(&gpgv) {
        let output = gpgv.doing("run gpgv")?;
        let signers = signers_in_status(&String::from_utf8_lossy(&output.stdout));
        return Ok((output, signers));
    }
    let sqv = run("sqv", &["--cleartext"]).await;
    if is_missing(&sqv) {
        return Err(Kind::Precondition
            .because("checking Debian's signature needs `gpgv` or `sqv`; install either"));
    }
    let output = sqv.doing("run sqv")?;
    let signers = String::from_utf8_lossy(&output.stdout);
    let signers = signers.lines().filter(|_| output.status.success()).map(String::from).collect();
    Ok((output, signers))
}

/// gpgv fails if it lacks the key of any one signature, so its exit code says too little.
fn signers_in_status(status: &str) -> Vec<String> {
    let lines = || status.lines().filter_map(|line| line.strip_prefix("[GNUPG:] "));
    if lines().filter(|line| line.starts_with("PLAINTEXT ")).count() > 1 {
        return Vec::new();
    }
    // GOODSIG is absent for an expired or revoked key. VALIDSIG ends with the primary key's fingerprint.
    let signatures = Vec::from_iter(
        lines().filter(|line| line.split(' ').next().is_some_and(|it| it.ends_with("SIG"))),
    );
    let good = signatures
        .windows(2)
        .filter(|pair| pair[0].starts_with("GOODSIG ") && pair[1].starts_with("VALIDSIG "));
    good.filter_map(|pair| pair[1].rsplit(' ').next().map(String::from)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_good_signature_of_the_one_text_counts() {
        let status = "[GNUPG:] PLAINTEXT 74 0\n[GNUPG:] NEWSIG\n[GNUPG:] ERRSIG 1 1 8 01 0 9\n\
                      [GNUPG:] NEWSIG\n[GNUPG:] EXPKEYSIG 2 old\n[GNUPG:] VALIDSIG SUB2 0 OLD\n\
                      [GNUPG:] NEWSIG\n[GNUPG:] GOODSIG 3 new\n[GNUPG:] VALIDSIG SUB3 0 NEW\n";
        assert_eq!(signers_in_status(status), ["NEW"]);
        assert_eq!(signers_in_status(&format!("{status}[GNUPG:] PLAINTEXT 74 0\n")), [""; 0]);
    }
}
