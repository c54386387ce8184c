//! `muster console`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;

use super::client::Client;
use super::output::{self, note};
use crate::data_dir::write_atomically;

#[derive(clap::Args)]
pub struct Console {
    /// Print a link that signs in, and open no browser; the link holds your token
    #[arg(long)]
    print: bool,
}

impl Console {
    pub async fn run(self, client: &Client) -> Result<()> {
        client.server().await?;
        // The token goes after `#`, a part of the link that browsers never send.
        let (page, token) = (format!("{}/console/", client.url), &client.token);
        let link = format!("{page}#token={token}");
        if self.print {
            output::write(format!("{link}\n").as_bytes());
            return Ok(());
        }
        // Other users can read a command line, so the browser gets a private file that redirects to
        // the link.
        let folder = match std::env::var_os("XDG_RUNTIME_DIR") {
            Some(folder) => folder.into(),
            None => {
                let data_dir = client.global.data_dir()?;
                data_dir.create().map(|()| data_dir.path().to_owned())?
            }
        };
        let (file, link) = (
            std::path::Path::join(&folder, "muster-console.html"),
            link.replace('&', "&amp;").replace('"', "&quot;"),
        );
        write_atomically(
            &file,
            format!("<meta http-equiv=refresh content=\"0; url={link}\">").as_bytes(),
            0o600,
        )?;
        let browser = std::env::var_os("BROWSER").unwrap_or("xdg-open".into());
        // If no browser was running yet, the command does not return, so a timeout counts as
        // success.
        let opened = tokio::time::timeout(
            Duration::from_secs(2),
            Command::new(&browser).arg(&file).stdin(Stdio::null()).status(),
        )
        .await;
        let hint = "`muster console --print` gives a link that signs in";
        if opened.is_ok_and(|status| !status.is_ok_and(|status| status.success())) {
            std::fs::remove_file(file)?;
            anyhow::bail!("{} opened no browser for {page}\nhint: {hint}", browser.display());
        }
        note(format!("Opened {page}. If the browser may not read local files, {hint}."));
        Ok(())
    }
}
