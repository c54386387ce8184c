//! A machine like a user's, with systemd, cgroup v2, AppArmor and NFS. `scripts/test vm` starts one.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Output, eventually, in_checkout, need, run_with_input};

const VM: &str = "the virtual machine that `scripts/test vm` starts";
/// Software emulation is slower by about this much.
const TESTS_ENVIRONMENT: &str = "CI=true MUSTER_TEST_SLOWDOWN=8 MUSTER_TEST_TOOLS=/opt/tools";
const AS_SERVICE: &str = "export MUSTER_DATA_DIR=/var/lib/muster";

struct Guest(PathBuf);

impl Guest {
    fn find() -> Option<Self> {
        std::env::var_os("MUSTER_TEST_VM").map(|folder| Self(folder.into()))
    }

    /// Logs in, runs the script, and logs out.
    fn sh(&self, user: &str, script: &str) -> Output {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(self.0.join("ssh_config")).args([&format!("{user}@guest"), "bash"]);
        run_with_input(
            &mut ssh,
            format!("set -eo pipefail; {{\n{script}\n}} </dev/null").as_bytes(),
        )
    }

    fn run_tests(&self, user: &str, names: &str) {
        let tests = format!("{TESTS_ENVIRONMENT} /opt/tools/tests --test-threads 2 {names}");
        let said = self.sh(user, &format!("{tests} | tee tests.log")).ok();
        assert!(!said.contains(" 0 passed"), "{said}");
        eprintln!("{said}");
    }

    fn await_output(&self, user: &str, script: &str, expected: &str) {
        eventually(script, || (self.sh(user, script).stdout.trim() == expected).then_some(()));
    }

    /// Reboots, and gives what the console showed meanwhile.
    fn reboot(&self) -> String {
        let console =
            || String::from_utf8_lossy(&fs::read(self.0.join("console.log")).unwrap()).into_owned();
        let (before, boot) = (console().len(), "cat /proc/sys/kernel/random/boot_id");
        let earlier = self.sh("root", boot).ok();
        self.sh("root", "systemd-run --quiet --on-active=1 systemctl reboot").ok();
        eventually("the guest to boot again", || {
            let now = self.sh("root", boot);
            (now.code == 0 && now.stdout.trim() != earlier).then_some(())
        });
        console()[before..].into()
    }
}

const CONFORMANCE: &str = "conformance::on_local::slurm_24_11:: a_job_gets_all_that_its_machine_type_declares \
    on_local::slurm_22_05::a_job_is_held on_local::slurm_26_05::a_job_is_held";

#[test]
fn conformance_as_root() {
    need!(Guest::find(), VM).run_tests(
        "root",
        &format!("{CONFORMANCE} have_only_their_own_gpus containers::apptainer"),
    );
}

#[test]
fn conformance_as_an_ordinary_user() {
    let guest = need!(Guest::find(), VM);
    guest.sh("root", "chown -R ann /opt/tools/downloads").ok();
    guest.run_tests("ann", &format!("{CONFORMANCE} containers::on_the_hosts"));
    guest.await_output("ann", "find /sys/fs/cgroup/user.slice -name 'muster-*' | wc -l", "0");
}

#[test]
fn kubernetes_runs_on_cgroup_v2_with_its_shares_on_nfs() {
    let guest = need!(Guest::find(), VM);
    let cluster = in_checkout("tests/kubernetes/cluster");
    let script = format!(
        "MUSTER_TEST_NFS=root_squash {TESTS_ENVIRONMENT} '{}' with /opt/tools/images /opt/tools/tests on_kubernetes::conformance::slurm_24_11::a_job_is_held",
        cluster.display()
    );
    assert!(guest.sh("root", &script).ok().contains(" 1 passed"));
}

#[test]
fn the_documented_unit_works_and_its_cluster_outlasts_a_restart_and_a_reboot() {
    let guest = need!(Guest::find(), VM);
    let manual = fs::read_to_string(in_checkout("docs/guides/server.md")).unwrap();
    let steps = manual
        .split("## systemd")
        .nth(1)
        .unwrap()
        .split("```")
        .nth(1)
        .unwrap()
        .trim_start_matches("sh");
    let checkout = in_checkout("");
    let token = guest.sh("ann", &format!("cd '{}'\n{steps}", checkout.display())).ok();
    assert!(token.starts_with("ey"), "{token}");

    let as_root = |script: &str| guest.sh("root", &format!("{AS_SERVICE}\n{script}"));
    as_root("muster up c --nodes 1; muster job submit c --wrap 'echo >>runs; sleep 9999'").ok();
    let runs = format!("{AS_SERVICE}; muster exec c -- sh -c 'wc -l <runs; squeue -ho %T'");
    guest.await_output("root", &runs, "1\nRUNNING");
    let agents = "for pid in $(pgrep -x muster-agent); do systemctl show -P Delegate $(ps -o unit= $pid); done | xargs";
    assert_eq!(as_root(agents).ok(), "yes yes yes");
    assert_eq!(
        as_root("muster exec c --node c-compute-0 -- sh -c 'ulimit -l; ulimit -Hn'").ok(),
        "unlimited\n131072"
    );
    assert_eq!(as_root(&format!("systemctl restart muster; {runs}")).ok(), "1\nRUNNING");

    let console = guest.reboot();
    assert!(console.contains("Stopped") && !console.contains("Waiting for process"), "{console}");
    let journal = as_root("journalctl --boot -1 --identifier systemd --output cat").ok();
    assert!(
        journal.contains("Stopped muster-c-compute-0") && !journal.contains("timed out"),
        "{journal}"
    );
    guest.await_output("root", &runs, "2\nRUNNING");
    guest.await_output("root", &format!("{AS_SERVICE}; muster cluster health c"), "healthy");
    as_root("muster down --yes --purge; systemctl disable muster").ok();
}

#[test]
fn a_users_cluster_outlives_a_logout_or_up_says_what_to_do() {
    let guest = need!(Guest::find(), VM);
    let (on_desktop, advice) =
        ("systemd-run --user --scope --quiet muster", "loginctl enable-linger");
    let sessions = "loginctl show-user ann -P State || true";
    let healthy = "muster cluster health dev";

    let over_ssh = guest.sh("ann", "muster up --nodes 1 --enforce");
    assert!(!over_ssh.stderr.contains(advice) && over_ssh.code == 0, "{over_ssh:?}");
    guest.await_output("root", sessions, "closing");
    // logind stops a user's manager ten seconds after their last session, and no event marks that it did not.
    guest.sh("root", "sleep 20; test $(pgrep -cx muster-agent) = 3").ok();
    guest.sh("ann", &format!("{healthy}; muster down --yes")).ok();

    let warned = guest.sh("ann", &format!("{on_desktop} up --nodes 1"));
    assert!(warned.stderr.contains(advice) && warned.code == 0, "{warned:?}");
    guest.await_output("root", "pgrep -cx muster-agent", "0");
    let revived = guest.sh("ann", &format!("{advice}; {on_desktop} up"));
    assert!(
        !revived.stderr.contains(advice) && revived.stderr.contains("is healthy"),
        "{revived:?}"
    );
    guest.await_output("root", sessions, "lingering");
    guest.sh("ann", &format!("{healthy}; muster down --yes --purge; loginctl disable-linger")).ok();
}

#[test]
fn homes_work_on_nfs_with_root_squash_and_no_node_starts_without_the_mount() {
    let guest = need!(Guest::find(), VM);
    let (mut spec, share) =
        (crate::harness::specs::basic("c", 1), "projects/default/locations/lab-a/instances/homes");
    spec["storageResources"]["home"] =
        serde_json::json!({"config": {"existingFilestore": {"filestore": share}}});
    let as_root =
        |script: &str| guest.sh("root", &format!("export MUSTER_CONFIG=~/nfs.yaml\n{script}"));
    let set_up = format!(
        "mkdir -p /srv/home /mnt/home; exportfs -o rw,no_subtree_check,root_squash 127.0.0.1:/srv/home
         mount -t nfs4 127.0.0.1:/srv/home /mnt/home; echo '{spec}' >spec.json
         echo '{{rehearsal: true, existing_resources: [{{kind: filestore, name: {share}, path: /mnt/home}}]}}' >nfs.yaml"
    );
    as_root(&set_up).ok();
    as_root("muster up c -f spec.json").fails_with(&["root_squash"]);
    let job =
        "chmod 1777 /srv/home; muster up c -f spec.json >&2; muster job submit c --wait --wrap pwd";
    assert_eq!(as_root(job).ok(), "/home/admin");

    as_root("umount /mnt/home; muster node replace c c-n-0 --now --yes || true").ok();
    eventually("health to name the mount", || {
        as_root("muster cluster health c").stdout.contains("/mnt/home").then_some(())
    });
    assert_eq!(as_root("ls -A /mnt/home; muster down --yes --purge").ok(), "");
}

#[test]
fn accounting_works_under_a_profile_for_mariadb_and_apparmor_reads_musters_own() {
    let guest = need!(Guest::find(), VM);
    let script = format!(
        "apparmor_parser --skip-kernel-load '{}'
         echo '/usr/sbin/mariadbd {{ /usr/** mr, /etc/** r, }}' >profile; apparmor_parser --replace profile
         trap 'apparmor_parser --remove profile; muster down --yes --purge' EXIT
         muster up c --nodes 0 --accounting >&2; muster exec c -- sacctmgr -nP show cluster format=cluster",
        in_checkout("deploy/debian/apparmor-profile").display()
    );
    assert_eq!(guest.sh("root", &script).ok(), "c");
}
