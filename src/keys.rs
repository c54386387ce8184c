//! Generates SSH keys and random secrets.

use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use crate::error::{Kind, Result};

/// A key pair, in OpenSSH's formats.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct SshKey {
    pub private: String,
    pub public: String,
}

impl SshKey {
    pub fn generate() -> Result<Self> {
        Self::from_seed(&random())
    }

    pub fn from_seed(seed: &[u8; 32]) -> Result<Self> {
        let failed =
            |error: ssh_key::Error| Kind::Internal.because(format!("cannot make a key: {error}"));
        let key = PrivateKey::from(Ed25519Keypair::from_seed(seed));
        Ok(Self {
            private: key.to_openssh(LineEnding::LF).map_err(failed)?.to_string(),
            public: key.public_key().to_openssh().map_err(failed)?,
        })
    }
}

/// 256 random bits, in hexadecimal.
pub fn random_hex() -> String {
    random().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}
