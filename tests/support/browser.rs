//! Headless Chromium, driven through chromedriver.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};

use super::server::free_address;
use super::ui::fetch;
use super::{Process, run};

/// Only ends a test that hangs.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Browser {
    client: Client,
    address: String,
    driver: Process,
}

impl Browser {
    pub async fn start() -> Self {
        let address = free_address();
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", address.rsplit_once(':').unwrap().1)).stdout(Stdio::null()).process_group(0);
        let driver = Process(command.spawn().unwrap());
        fetch(&format!("http://{address}/status"), &["--retry", "60", "--retry-delay", "1", "--retry-connrefused"]);
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900";
        // Chromium does not start as root with its sandbox.
        let is_root = run(Command::new("id").arg("-u"), "").ok().trim() == "0";
        let flags = Vec::from_iter(flags.split(' ').chain(is_root.then_some("--no-sandbox")));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client =
            builder.capabilities(wanted.as_object().unwrap().clone()).connect(&format!("http://{address}")).await;
        Self { client: client.unwrap(), address, driver }
    }

    pub async fn open(&self, url: &str) {
        self.client.goto(url).await.unwrap();
    }

    pub async fn run(&self, script: &str) -> Value {
        self.client.execute(script, Vec::new()).await.unwrap()
    }

    /// Waits for an element, with no reload.
    pub async fn find(&self, xpath: &str) -> Element {
        match self.client.wait().at_most(PATIENCE).for_element(Locator::XPath(xpath)).await {
            Ok(element) => element,
            Err(error) => panic!("{xpath}: {error}\n{}", self.text("body").await),
        }
    }

    /// Waits until the part with this id has these words.
    pub async fn until(&self, id: &str, words: &str) {
        self.find(&format!("//*[@id='{id}'][contains(., '{words}')]")).await;
    }

    pub async fn text(&self, selector: &str) -> String {
        self.run(&format!("return document.querySelector({}).innerText", json!(selector)))
            .await
            .as_str()
            .unwrap()
            .into()
    }

    /// Puts the focus on an element, and types as a person would. Enter follows a link.
    pub async fn press(&self, xpath: &str, keys: &str) {
        loop {
            match self.find(xpath).await.send_keys(keys).await {
                // The live page has just replaced it.
                Err(error) if error.is_stale_element_reference() => {}
                sent => return sent.unwrap(),
            }
        }
    }

    /// One of chromedriver's own commands.
    async fn command(&self, path: &str, body: Value) -> Value {
        let session = self.client.session_id().await.unwrap().unwrap();
        let (status, reply) =
            fetch(&format!("http://{}/session/{session}/{path}", self.address), &["-d", &body.to_string()]);
        assert_eq!(status, 200, "{reply}");
        serde_json::from_str::<Value>(reply.split_once("\r\n\r\n").unwrap().1).unwrap()["value"].take()
    }

    /// The errors in the console, such as a script's or a refusal of the content security policy.
    pub async fn errors(&self) -> Vec<String> {
        let log = self.command("se/log", json!({"type": "browser"})).await;
        log.as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["level"] == "SEVERE")
            .map(|entry| entry["message"].to_string())
            .collect()
    }

    /// Saves the whole page in cargo's folder `tmp`: light and dark on a desktop, and on a phone. None may scroll sideways.
    pub async fn look(&self, name: &str) {
        let devtools =
            async |name: &str, params| self.command("goog/cdp/execute", json!({"cmd": name, "params": params})).await;
        let resize = async |width: u32, height: Value| {
            let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
            devtools("Emulation.setDeviceMetricsOverride", size).await
        };
        let mut backgrounds = Vec::new();
        for (view, width, theme) in [("phone", 375, "light"), ("dark", 1280, "dark"), ("light", 1280, "light")] {
            devtools(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": theme}]}),
            )
            .await;
            resize(width, json!(400)).await;
            resize(width, self.run("return document.documentElement.scrollHeight").await).await;
            let overflow =
                self.run("return document.documentElement.scrollWidth - document.documentElement.clientWidth").await;
            let path = format!("{}/{name}-{view}.png", env!("CARGO_TARGET_TMPDIR"));
            std::fs::write(&path, self.client.screenshot().await.unwrap()).unwrap();
            assert_eq!(overflow, 0, "{path}");
            backgrounds.push(self.run("return getComputedStyle(document.body).backgroundColor").await);
        }
        assert_ne!(backgrounds[1], backgrounds[2]);
    }
}

/// Chromium would outlive its driver.
impl Drop for Browser {
    fn drop(&mut self) {
        run(Command::new("kill").args(["-s", "KILL", "--", &format!("-{}", self.driver.0.id())]), "");
    }
}
