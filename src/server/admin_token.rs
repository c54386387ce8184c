//! The administrator's token in the data folder.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::user::ADMIN;
use crate::control::{Caller, Control};
use crate::data_dir::{DataDir, write_atomically};
use crate::error::Result;

const DAY: Duration = Duration::from_secs(24 * 3600);

pub async fn keep(control: Arc<Control>, data_dir: DataDir) {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        if let Err(error) = renew(&control, &data_dir).await {
            tracing::warn!(%error, "the administrator's token was not renewed");
        }
    }
}

/// Writes a new one if the file is missing, or its token is revoked, another database's, or within
/// a month of expiry.
pub async fn renew(control: &Control, data_dir: &DataDir) -> Result<()> {
    let present = std::fs::read_to_string(data_dir.admin_token()).unwrap_or_default();
    if control
        .tokens
        .verify_own(present.trim())
        .is_ok_and(|(_, expiry)| expiry > chrono::Utc::now() + DAY * 30)
    {
        return Ok(());
    }
    let admin = Caller::administrator(ADMIN);
    let (token, _) = control.issue_token(admin, DAY * 365).await?;
    write_atomically(&data_dir.admin_token(), format!("{token}\n").as_bytes(), 0o600)
}
