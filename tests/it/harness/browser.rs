//! A headless Chromium, driven over WebDriver.

use std::fs;
use std::process::{Child, Command, Stdio};

use base64::Engine;
use serde_json::{Value, json};

use super::{eventually, is_root, program, run, run_with_input};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const RIGHT: &str = "\u{e014}";

pub struct Browser {
    driver: Child,
    _folder: tempfile::TempDir,
    session: String,
}

fn call(url: &str, body: Option<Value>) -> Value {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", url]);
    let answer = match body {
        Some(body) => run_with_input(curl.args(["--json", "@-"]), body.to_string().as_bytes()),
        None => run(&mut curl),
    };
    answer.json()["value"].take()
}

impl Browser {
    pub fn start() -> Option<Self> {
        let (chromium, driver) = (program("chromium")?, program("chromedriver")?);
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log");
        let mut command = Command::new(driver);
        command.arg("--port=0").env("HOME", folder.path()).env("TMPDIR", folder.path());
        let driver =
            command.stdout(fs::File::create(&log).unwrap()).stderr(Stdio::null()).spawn().unwrap();
        let port: u16 = eventually("chromedriver to listen", || {
            fs::read_to_string(&log)
                .ok()?
                .split_once("successfully on port ")?
                .1
                .split_once('.')?
                .0
                .parse()
                .ok()
        });
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --no-proxy-server --window-size=1280,860";
        let mut flags: Vec<&str> =
            flags.split_whitespace().chain(is_root().then_some("--no-sandbox")).collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        let options = json!({"acceptInsecureCerts": true, "goog:chromeOptions": {"binary": chromium, "args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let mut browser =
            Self { driver, _folder: folder, session: format!("http://127.0.0.1:{port}/session") };
        let session =
            call(&browser.session, Some(json!({"capabilities": {"alwaysMatch": options}})));
        browser.session +=
            &format!("/{}", session["sessionId"].as_str().unwrap_or_else(|| panic!("{session}")));
        Some(browser)
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let answer = call(&format!("{}/{path}", self.session), Some(body));
        assert!(answer.get("error").is_none(), "{answer}");
        answer
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({"url": url}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn text(&self) -> String {
        self.evaluate("document.body?.innerText ?? ''").as_str().unwrap().into()
    }

    #[track_caller]
    pub fn await_text(&self, words: &str) {
        eventually(&format!("the page to say {words:?}"), || {
            self.text().contains(words).then_some(())
        });
    }

    pub fn press(&self, keys: &str) {
        let stroke =
            |key: char| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<Value> = keys.chars().flat_map(stroke).collect();
        self.post(
            "actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        );
    }

    /// With the keyboard alone, moves to the link or button that begins with `words`.
    #[track_caller]
    pub fn tab_to(&self, words: &str) {
        let focused = "(it => it.matches('a, button') ? it.ariaLabel ?? it.textContent : '')(document.activeElement)";
        eventually(&format!("the focus to reach {words:?}"), || {
            // Many at each try, since the pauses between tries grow.
            (0..50).find(|_| {
                self.press(TAB);
                self.evaluate(focused).as_str().unwrap().starts_with(words)
            })
        });
    }

    #[track_caller]
    pub fn choose(&self, words: &str) {
        self.tab_to(words);
        self.press(ENTER);
    }

    /// The visible element of these kinds whose label or text begins with `words`. An open dialog covers the rest.
    #[track_caller]
    fn find(&self, kinds: &str, words: &str) -> String {
        let script = "const [kinds, words] = arguments;
            const all = [...(document.querySelector('dialog[open]') ?? document).querySelectorAll(kinds)];
            const named = (it) => it.ariaLabel ?? (it.labels?.[0] ?? it).textContent;
            const shown = all.filter((it) => it.checkVisibility() && !it.disabled);
            return shown.find((it) => named(it) === words) ?? shown.find((it) => named(it).startsWith(words));";
        eventually(&format!("the page to have {words:?}"), || {
            let found =
                self.post("execute/sync", json!({"script": script, "args": [kinds, words]}));
            Some(format!("element/{}", found.as_object()?.values().next()?.as_str()?))
        })
    }

    #[track_caller]
    pub fn click(&self, words: &str) {
        self.post(
            &format!("{}/click", self.find("a, button, summary, [type=checkbox]", words)),
            json!({}),
        );
    }

    /// Types over what the field holds.
    #[track_caller]
    pub fn fill(&self, label: &str, text: &str) {
        let select_all = "\u{e009}a\u{e000}\u{e003}";
        self.post(
            &format!("{}/value", self.find("input, textarea", label)),
            json!({"text": format!("{select_all}{text}")}),
        );
    }

    /// The labels of the page's buttons, and of the links that look like them.
    pub fn offers(&self) -> Value {
        self.evaluate("[...document.querySelectorAll('main :is(button, .button)')].map((it) => it.textContent)")
    }

    pub fn open_in_new_tab(&self, url: &str) {
        let tab = self.post("window/new", json!({"type": "tab"}))["handle"].take();
        self.post("window", json!({"handle": tab}));
        self.open(url);
    }

    /// Pretends to have a screen this wide, whose owner prefers a light or a dark theme.
    pub fn emulate(&self, width: u32, theme: &str) {
        let metrics =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": theme}]});
        for (command, params) in
            [("setDeviceMetricsOverride", metrics), ("setEmulatedMedia", media)]
        {
            self.post(
                "goog/cdp/execute",
                json!({"cmd": format!("Emulation.{command}"), "params": params}),
            );
        }
    }

    /// What axe, whose source is given, finds serious or critical on the page.
    pub fn barriers(&self, axe: &str) -> Value {
        if self.evaluate("!window.axe") == true {
            self.post("execute/sync", json!({"script": axe, "args": []}));
        }
        self.evaluate(
            "axe.run({resultTypes: ['violations']}).then(({violations}) => violations
                .filter((it) => ['serious', 'critical'].includes(it.impact))
                .map((it) => `${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`))",
        )
    }

    /// Uncaught exceptions, and what the page's policy stopped.
    pub fn complaints(&self) -> Vec<Value> {
        let mut all = self.post("se/log", json!({"type": "browser"})).as_array().unwrap().clone();
        all.retain(|it| it["source"] != "network");
        all
    }

    /// Into the folder that `MUSTER_TEST_SCREENSHOTS` names, if it does.
    pub fn shoot(&self, name: &str) {
        let Some(folder) = std::env::var_os("MUSTER_TEST_SCREENSHOTS") else { return };
        let picture = call(&format!("{}/screenshot", self.session), None);
        let picture =
            base64::engine::general_purpose::STANDARD.decode(picture.as_str().unwrap()).unwrap();
        fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), picture).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = json!({"script": "return document.body.innerText", "args": []});
            eprintln!("The page:\n{}", call(&format!("{}/execute/sync", self.session), Some(text)));
        }
        run(Command::new("curl").args([
            "--silent",
            "--noproxy",
            "*",
            "-X",
            "DELETE",
            &self.session,
        ]));
        let _ = self.driver.kill();
        self.driver.wait().unwrap();
    }
}
