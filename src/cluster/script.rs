//! Users' scripts, normalised so that Linux can run them.

use serde::{Deserialize, Serialize};

pub const MAX_SCRIPT_BYTES: usize = 256 << 10;

/// Text that the kernel can run: it begins with `#!`, and its lines end as Linux expects.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script(String);

impl Script {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > MAX_SCRIPT_BYTES {
            return Err(format!("is larger than {} KiB", MAX_SCRIPT_BYTES >> 10));
        }
        if text.contains('\0') {
            return Err("holds a NUL byte; was it saved as UTF-16?".into());
        }
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Err("is empty".into());
        }
        // The first line tells how the file was saved. In a Unix file, a carriage return is data.
        let from_windows = text.split('\n').next().is_some_and(|line| line.ends_with('\r'));
        let text = if from_windows { text.replace("\r\n", "\n") } else { text.to_owned() };
        // Templates and here-documents often leave blank space before the interpreter line.
        Ok(Self(match text.trim_start() {
            trimmed if trimmed.starts_with("#!") => trimmed.to_owned(),
            _ => format!("#!/bin/bash\n{text}"),
        }))
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_become_runnable() {
        for (given, runnable) in [
            ("echo hi", "#!/bin/bash\necho hi"),
            ("\u{feff}#!/bin/sh\r\necho hi\r\n", "#!/bin/sh\necho hi\n"),
            ("\n  #!/usr/bin/perl\nprint 1;\n", "#!/usr/bin/perl\nprint 1;\n"),
            ("#!/bin/sh\nprintf 'a\r\n'\n", "#!/bin/sh\nprintf 'a\r\n'\n"),
        ] {
            assert_eq!(Script::new(given).unwrap().text(), runnable);
        }
    }

    #[test]
    fn the_size_limit_is_exact() {
        assert!(Script::new(&"#".repeat(MAX_SCRIPT_BYTES)).is_ok());
        assert!(Script::new(&"#".repeat(MAX_SCRIPT_BYTES + 1)).is_err());
    }
}
