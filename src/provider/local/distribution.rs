//! The commands with which a user mends this machine, which differ between distributions.

use std::path::Path;

use crate::cluster::names::digest;

/// Debian's packages that have another name in the Red Hat family.
const RED_HAT_NAMES: [(&str, &str); 4] = [
    ("gpgv", "gnupg2"),
    ("openssh-client", "openssh-clients"),
    ("s3fs", "s3fs-fuse"),
    ("uidmap", "shadow-utils"),
];

pub struct Distribution {
    /// The `ID` and `ID_LIKE` of os-release(5).
    ids: Vec<String>,
    pub is_wsl: bool,
}

impl Distribution {
    pub fn detect() -> Self {
        let os_release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
        Self::of(&os_release, &rustix::system::uname().release().to_string_lossy())
    }

    fn of(os_release: &str, kernel: &str) -> Self {
        let lists = os_release
            .lines()
            .filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
        let ids =
            lists.flat_map(|list| list.trim_matches(['"', '\'']).split(' ')).map(String::from);
        Self { ids: ids.collect(), is_wsl: kernel.to_lowercase().contains("microsoft") }
    }

    fn is_like(&self, id: &str) -> bool {
        self.ids.iter().any(|it| it == id)
    }

    /// The command that installs what Debian calls `package`.
    pub fn install(&self, package: &str) -> String {
        if self.is_like("debian") {
            return format!("sudo apt-get install --no-install-recommends {package}");
        }
        if !self.is_like("fedora") && !self.is_like("rhel") {
            return format!("install the package that Debian calls `{package}`");
        }
        let name =
            RED_HAT_NAMES.iter().find(|(debian, _)| *debian == package).map_or(package, |it| it.1);
        let needs_epel = package == "s3fs" && self.is_like("rhel");
        format!(
            "{}sudo dnf install {name}",
            if needs_epel { "sudo dnf install epel-release && " } else { "" }
        )
    }
}

/// The command that lets one program make user namespaces under AppArmor's restriction, for good.
pub fn allow_in_apparmor(program: &Path) -> String {
    let path = program.to_string_lossy();
    let special = |c: char| "\\\"*?[]{}^@".contains(c).then_some('\\').into_iter().chain([c]);
    let (name, escaped) = (
        format!("muster-{}", &digest(&*path)[..8]),
        String::from_iter(path.chars().flat_map(special)),
    );
    let profile =
        format!("abi <abi/4.0>, profile {name} \"{escaped}\" flags=(unconfined) {{ userns, }}");
    let (profile, file) =
        (shlex::try_quote(&profile).unwrap_or_default(), format!("/etc/apparmor.d/{name}"));
    format!("printf '%s\\n' {profile} | sudo tee {file} && sudo apparmor_parser -r {file}")
}

/// The command that sets a sysctl now and at every boot.
pub fn set_sysctl(name: &str, value: &str) -> String {
    format!(
        "echo {name}={value} | sudo tee -a /etc/sysctl.d/90-muster.conf && sudo sysctl -w {name}={value}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_gets_its_own_package_manager_and_names() {
        let install = |os_release, package| Distribution::of(os_release, "6.1").install(package);
        let rocky = "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\nVERSION_ID=\"9.5\"";
        assert_eq!(
            install("ID=ubuntu\nID_LIKE=debian", "uidmap"),
            "sudo apt-get install --no-install-recommends uidmap"
        );
        assert_eq!(install(rocky, "uidmap"), "sudo dnf install shadow-utils");
        assert_eq!(
            install(rocky, "s3fs"),
            "sudo dnf install epel-release && sudo dnf install s3fs-fuse"
        );
        assert_eq!(install("ID=fedora", "s3fs"), "sudo dnf install s3fs-fuse");
        assert_eq!(install("ID=arch", "gpgv"), "install the package that Debian calls `gpgv`");
        assert!(Distribution::of("ID=debian", "6.6.87.2-microsoft-standard-WSL2").is_wsl);
    }
}
