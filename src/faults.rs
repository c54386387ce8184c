//! Named points at which tests make things go wrong. Without the `faults` feature they are empty.
//!
//! A test arms a point by writing a file of that name, with `/` as `+`, into the folder that
//! `MUSTER_FAULTS` names. It fires once, and the file then gains the suffix `.fired`.

use crate::error::Result;

#[cfg(not(feature = "faults"))]
pub async fn point(_subject: &str, _moment: &str) -> Result<()> {
    Ok(())
}

#[cfg(feature = "faults")]
pub async fn point(subject: &str, moment: &str) -> Result<()> {
    use crate::error::Kind;
    use rustix::process::{Signal, getpid, kill_process};

    let name = format!("{}.{moment}", subject.replace('/', "+"));
    #[cfg(test)]
    crate::simulation::at_point(&name).await?;
    let Some(folder) = std::env::var_os("MUSTER_FAULTS").map(std::path::PathBuf::from) else {
        return Ok(());
    };
    // The fault is read first, since a test that has seen it fire may arm the next one at once.
    let Ok(fault) = std::fs::read_to_string(folder.join(&name)) else { return Ok(()) };
    if std::fs::rename(folder.join(&name), folder.join(format!("{name}.fired"))).is_err() {
        return Ok(());
    }
    match fault.as_str() {
        "hiccup" => Err(Kind::Unavailable.because(format!("injected hiccup at {name}"))),
        "hang" => std::future::pending().await,
        "kill" => {
            let _ = kill_process(getpid(), Signal::KILL);
            std::future::pending().await
        }
        _ => Err(Kind::Internal.because(format!("injected fault at {name}"))),
    }
}
