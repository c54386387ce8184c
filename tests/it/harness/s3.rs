//! A SeaweedFS of a test's own.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{Output, eventually, run};

pub const SECRET: &str = "a-secret-of-the-tests-own";

pub struct S3 {
    server: Child,
    folder: tempfile::TempDir,
    url: String,
}

impl S3 {
    pub fn start(weed: &Path) -> Self {
        Self::start_at(weed, "127.0.0.1")
    }

    /// Another process may take one of its ports between their choice and its start.
    pub fn start_at(weed: &Path, address: &str) -> Self {
        (0..3).find_map(|_| Self::try_start(weed, address)).expect("SeaweedFS did not start")
    }

    fn try_start(weed: &Path, address: &str) -> Option<Self> {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let credentials = json!([{"accessKey": "tester", "secretKey": SECRET}]);
        let identities = json!({"identities": [{"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}]});
        fs::write(folder.path().join("s3.json"), identities.to_string()).unwrap();
        fs::write(folder.path().join("secret"), format!("{SECRET}\n")).unwrap();

        let mut command = Command::new(weed);
        command.args([
            "server",
            "-dir=.",
            &format!("-ip={address}"),
            &format!("-ip.bind={address}"),
            "-master.telemetry=false",
            "-s3",
            "-s3.config=s3.json",
        ]);
        command.args([
            "-s3.port.iceberg=0",
            "-volume.max=100",
            "-master.volumeSizeLimitMB=16",
            "-volume.minFreeSpace=0",
        ]);
        let mut held = Vec::new();
        for part in ["master.port", "volume.port", "filer.port", "s3.port"] {
            for option in [format!("{part}.grpc"), part.into()] {
                held.push(TcpListener::bind((address, 0)).unwrap());
                command.arg(format!(
                    "-{option}={}",
                    held.last().unwrap().local_addr().unwrap().port()
                ));
            }
        }
        let url = format!("http://{}", held.last().unwrap().local_addr().unwrap());
        drop(held);
        let log = fs::File::create(folder.path().join("log")).unwrap();
        let server = command
            .env_clear()
            .current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .unwrap();

        let mut s3 = Self { server, folder, url };
        let works = eventually("SeaweedFS to take writes", || {
            if s3.server.try_wait().unwrap().is_some() {
                eprintln!("{}", fs::read_to_string(s3.folder.path().join("log")).unwrap());
                return Some(false);
            }
            s3.request("PUT", "datasets", "");
            (s3.request("PUT", "datasets/set/one", "theirs").code == 0).then_some(true)
        });
        works.then_some(s3)
    }

    /// The configuration's `s3`.
    pub fn section(&self) -> Value {
        json!({"endpoint": self.url, "access_key_id": "tester", "secret_access_key_file": self.folder.path().join("secret")})
    }

    pub fn request(&self, method: &str, path: &str, body: &str) -> Output {
        use sha2::Digest;
        let digest: String =
            sha2::Sha256::digest(body).iter().map(|byte| format!("{byte:02x}")).collect();
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail-with-body",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
        ]);
        curl.args([
            "--user",
            &format!("tester:{SECRET}"),
            "--header",
            &format!("x-amz-content-sha256: {digest}"),
        ]);
        run(curl.args([
            "--request",
            method,
            "--data-binary",
            body,
            &format!("{}/{path}", self.url),
        ]))
    }

    pub fn stop(&mut self) {
        let _ = self.server.kill();
        self.server.wait().unwrap();
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.stop();
    }
}
