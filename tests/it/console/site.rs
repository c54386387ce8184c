//! A server behind nginx, with a browser, and the checks that every page must pass.

use serde_json::{Value, json};

use crate::harness::browser::Browser;
use crate::harness::{Background, World, eventually, free_port, program, run, tool};

pub const MARKUP: &str = "<img src=x onerror=alert(1)><b id=theirs>";
pub const NEEDS: &str = "Chromium, ChromeDriver, nginx and axe-core";

pub struct Site {
    pub browser: Browser,
    _proxy: Background,
    pub world: World,
    /// The console's address at the proxy.
    pub url: String,
    axe: String,
}

impl Site {
    pub fn start(config: Value) -> Option<Self> {
        let axe = std::fs::read_to_string(tool("javascript/lib/node_modules/axe-core/axe.min.js")?)
            .ok()?;
        let (nginx, browser) = (program("nginx")?, Browser::start()?);
        let (world, port) = (World::with_config(&config.to_string()), free_port());
        world.shell("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=proxy -keyout proxy.key -out proxy.crt").ok();
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path nginx;"))
            .concat();
        let conf = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; {folders} server {{
                 listen 127.0.0.1:{port} ssl; ssl_certificate proxy.crt; ssl_certificate_key proxy.key;
                 location /hpc/muster/ {{ proxy_pass {}/; proxy_http_version 1.1; proxy_buffering off; }}
             }} }}",
            world.url()
        );
        std::fs::write(world.root.join("nginx.conf"), conf).unwrap();
        let proxy = Background::start(world.command(nginx).args([
            "-e",
            "stderr",
            "-p",
            ".",
            "-c",
            "nginx.conf",
        ]));
        let url = format!("https://127.0.0.1:{port}/hpc/muster/console/");
        eventually("nginx to listen", || {
            (run(world.command("curl").args(["-skf", &url])).code == 0).then_some(())
        });
        Some(Self { browser, _proxy: proxy, world, url, axe })
    }

    pub fn rehearsal() -> Option<Self> {
        Self::start(json!({"rehearsal": true}))
    }

    /// Returns the token.
    pub fn sign_in(&self, user: &str, role: &str) -> String {
        let token = self.world.muster(&["token", "create", user, "--role", role]).ok();
        self.browser.open(&format!("{}#token={token}", self.url));
        self.browser.await_text(&format!("Signed in as {user}"));
        token
    }

    /// The page has no barrier in either theme, fits a phone, and shows users' markup as text.
    #[track_caller]
    pub fn inspect(&self, name: &str) {
        let browser = &self.browser;
        for (width, theme, suffix) in
            [(390, "light", "-narrow"), (1280, "dark", "-dark"), (1280, "light", "")]
        {
            browser.emulate(width, theme);
            browser.shoot(&format!("{name}{suffix}"));
            let fits = "[document.documentElement.scrollWidth <= document.body.clientWidth, document.querySelector('header').offsetHeight < 75]";
            assert_eq!(browser.evaluate(fits), json!([true, true]), "{name} at {width} pixels");
            if suffix != "-narrow" {
                assert_eq!(browser.barriers(&self.axe), json!([]), "{name}, {theme}");
            }
        }
        assert_eq!(
            browser.evaluate("document.querySelectorAll('#theirs, main img, dialog img').length"),
            0
        );
        assert_eq!(browser.complaints(), [] as [Value; 0]);
        let elsewhere = "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin)).length";
        assert_eq!(browser.evaluate(elsewhere), 0);
    }

    #[track_caller]
    pub fn await_state(&self, state: &str) {
        let shown = || self.browser.evaluate("document.querySelector('[role=status]')?.innerText");
        eventually(&format!("the state to be {state}"), || (shown() == state).then_some(()));
    }
}
