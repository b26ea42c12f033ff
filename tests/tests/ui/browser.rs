//! Chromium, driven as a person would.

use std::{fs, path::Path, process::Command};

use fantoccini::{
    Client, ClientBuilder, Locator,
    actions::{InputSource, KeyAction, KeyActions},
    elements::Element,
    wd::WebDriverCompatibleCommand,
};
use hyper_util::client::legacy::connect::HttpConnector;
use playpen_tests::{Program, eventually, when};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Browser {
    pub client: Client,
    /// Its process group has the browser too.
    _driver: Program,
    _home: TempDir,
}

/// A command that only Chromium's driver has: its path, and its body.
#[derive(Debug)]
struct Extension(&'static str, Value);

impl WebDriverCompatibleCommand for Extension {
    fn endpoint(&self, base: &url::Url, session: Option<&str>) -> Result<url::Url, url::ParseError> {
        base.join(&format!("session/{}/{}", session.unwrap(), self.0))
    }

    fn method_and_body(&self, _: &url::Url) -> (http::Method, Option<String>) {
        (http::Method::POST, Some(self.1.to_string()))
    }
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("HOME", home.path()).env("TMPDIR", home.path());
        let mut driver = Program::start(command);
        driver.printed("started successfully on port").await;
        let port = driver.output().trim_end().trim_end_matches('.').rsplit(' ').next().unwrap().to_owned();
        // It can reach nothing but loopback.
        let arguments = [
            "--headless=new",
            "--no-sandbox",
            "--disable-gpu",
            "--hide-scrollbars",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted =
            json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client = builder
            .capabilities(serde_json::from_value(wanted).unwrap())
            .connect(&format!("http://127.0.0.1:{port}"))
            .await;
        let browser = Self { client: client.unwrap(), _driver: driver, _home: home };
        browser.look_like(1440, "light").await;
        browser.client.goto(url).await.unwrap();
        browser
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.client
            .issue_cmd(Extension("goog/cdp/execute", json!({"cmd": command, "params": parameters})))
            .await
            .unwrap()
    }

    async fn look_like(&self, width: u32, scheme: &str) {
        let metrics = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics).await;
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        )
        .await;
    }

    /// Saves a picture of the whole page on a laptop and on a phone, light and dark. None may scroll sideways.
    pub async fn picture(&self, name: &str) {
        use base64::{Engine, prelude::BASE64_STANDARD};

        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ui");
        fs::create_dir_all(&folder).unwrap();
        for (width, scheme) in [(390, "dark"), (390, "light"), (1440, "dark"), (1440, "light")] {
            self.look_like(width, scheme).await;
            let size = self
                .evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]")
                .await;
            let clip = json!({"x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1});
            let shot = self
                .devtools("Page.captureScreenshot", json!({"clip": clip, "captureBeyondViewport": true}))
                .await;
            let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
            fs::write(folder.join(format!("{name}-{width}-{scheme}.png")), png).unwrap();
            assert!(size[0].as_u64().unwrap() <= width.into(), "{name} is {size} at a width of {width}");
        }
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.client.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }

    pub async fn find(&self, selector: &str) -> Element {
        self.client.find(Locator::Css(selector)).await.unwrap()
    }

    /// Clicks the button or the label that says this.
    pub async fn click(&self, label: &str) {
        let path = format!("//*[self::button or self::label][normalize-space() = '{label}']");
        eventually(label, async || self.client.find(Locator::XPath(&path)).await?.click().await).await;
    }

    /// Waits until an element shows this.
    pub async fn sees(&self, selector: &str, wanted: &str) {
        let text = format!("document.querySelector({selector:?})?.innerText ?? ''");
        let shows = |text: &Value| text.as_str().unwrap().contains(wanted);
        eventually(&format!("{selector} shows {wanted:?}"), async || when(self.evaluate(&text).await, shows))
            .await;
    }

    /// Presses each key, wherever the focus is. With `held`, that key is down meanwhile.
    pub async fn press(&self, held: Option<char>, keys: &str) {
        let strokes = keys.chars().flat_map(|value| {
            [
                KeyAction::Down { value },
                KeyAction::Up { value },
                KeyAction::Pause { duration: std::time::Duration::from_millis(60) },
            ]
        });
        let down = held.map(|value| KeyAction::Down { value });
        let all = down.into_iter().chain(strokes).chain(held.map(|value| KeyAction::Up { value }));
        self.client
            .perform_actions(all.fold(KeyActions::new("keys".into()), InputSource::then))
            .await
            .unwrap();
    }

    /// No script has failed, and the policy has had nothing to refuse.
    pub async fn has_no_complaint(&self) {
        assert_eq!(
            self.client.issue_cmd(Extension("se/log", json!({"type": "browser"}))).await.unwrap(),
            json!([])
        );
    }

    pub async fn close(self) {
        self.client.close().await.unwrap();
    }
}
