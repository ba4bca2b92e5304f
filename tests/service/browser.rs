//! Headless Chromium, restricted to loopback.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fantoccini::actions::{
    InputSource, KeyAction, KeyActions, MOUSE_BUTTON_LEFT, MouseActions, PointerAction,
};
use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::server::TestServer;
use crate::support::wait_until;

pub(crate) struct Browser {
    driver: Child,
    client: Client,
    runtime: Runtime,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub(crate) fn start() -> Browser {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("TMPDIR", profile.path())
            .process_group(0)
            .stdout(Stdio::piped());
        let mut driver = command
            .spawn()
            .expect("the packages chromium and chromium-driver are installed");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap())
            .lines()
            .map_while(Result::ok);
        let port = lines
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")))
            .unwrap();
        let options = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,900",
        ];
        let capabilities = [("goog:chromeOptions".into(), json!({"args": options}))]
            .into_iter()
            .collect();
        let runtime = Runtime::new().unwrap();
        let address = format!("http://127.0.0.1:{port}");
        let client = runtime.block_on(
            ClientBuilder::new(HttpConnector::new())
                .capabilities(capabilities)
                .connect(&address),
        );
        Browser {
            driver,
            client: client.unwrap(),
            runtime,
            _profile: profile,
        }
    }

    /// Uses the link that `serve` prints on a terminal.
    pub(crate) fn sign_in(&self, server: &TestServer) {
        self.open(&format!("{}/login#{}", server.url, server.token));
        self.wait_for_text("Sign out");
    }

    pub(crate) fn open(&self, url: &str) {
        self.runtime.block_on(self.client.goto(url)).unwrap();
    }

    pub(crate) fn resize_window(&self, width: u32) {
        self.runtime
            .block_on(self.client.set_window_size(width, 900))
            .unwrap();
    }

    /// The value of an expression; null while a page is loading.
    pub(crate) fn evaluate_script(&self, expression: &str) -> Value {
        self.runtime
            .block_on(
                self.client
                    .execute(&format!("return {expression}"), Vec::new()),
            )
            .unwrap_or_default()
    }

    /// Waits until the page shows this text.
    #[track_caller]
    pub(crate) fn wait_for_text(&self, text: &str) -> &Browser {
        let get_page_text = || {
            self.evaluate_script("document.body.innerText")
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        let deadline = Instant::now() + Duration::from_secs(60);
        while !get_page_text().contains(text) {
            assert!(
                Instant::now() < deadline,
                "{text:?} is missing from\n{}",
                get_page_text()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        self
    }

    #[track_caller]
    fn find_element(&self, xpath: &str) -> Element {
        let element = self
            .runtime
            .block_on(self.client.wait().for_element(Locator::XPath(xpath)));
        element.unwrap_or_else(|_| {
            panic!(
                "no {xpath} in {}",
                self.evaluate_script("document.body.innerText")
            )
        })
    }

    /// Clicks the first link or button with this in its text.
    #[track_caller]
    pub(crate) fn click_text(&self, text: &str) -> &Browser {
        self.click_xpath(&format!(
            "(//main//a | //main//button)[contains(., '{text}')]"
        ))
    }

    /// A live page may replace the element between finding and clicking it.
    #[track_caller]
    pub(crate) fn click_xpath(&self, xpath: &str) -> &Browser {
        wait_until(&format!("{xpath} is clickable"), || {
            self.runtime
                .block_on(self.find_element(xpath).click())
                .is_ok()
        });
        self
    }

    #[track_caller]
    pub(crate) fn fill_field(&self, field: &str, text: &str) -> &Browser {
        self.runtime
            .block_on(
                self.find_element(&format!("//main//*[@name='{field}']"))
                    .send_keys(text),
            )
            .unwrap();
        self
    }

    /// Sends `keys` to the focused element.
    pub(crate) fn press_keys(&self, keys: &str) -> &Browser {
        let strokes = keys
            .chars()
            .flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        let actions = strokes.fold(KeyActions::new("keyboard".into()), KeyActions::then);
        self.runtime
            .block_on(self.client.perform_actions(actions))
            .unwrap();
        self
    }

    /// Drags the mouse from the left of one element to the right of another.
    #[track_caller]
    pub(crate) fn drag_between(&self, from: &str, to: &str) -> &Browser {
        let move_to = |xpath, x| PointerAction::MoveToElement {
            element: self.find_element(xpath),
            duration: None,
            x,
            y: 0.0,
        };
        let button = MOUSE_BUTTON_LEFT;
        let steps = [
            move_to(from, -20.0),
            PointerAction::Down { button },
            move_to(to, 20.0),
            PointerAction::Up { button },
        ];
        let actions = steps
            .into_iter()
            .fold(MouseActions::new("mouse".into()), MouseActions::then);
        self.runtime
            .block_on(self.client.perform_actions(actions))
            .unwrap();
        self
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.runtime.block_on(self.client.clone().close()).ok();
        killpg(Pid::from_raw(self.driver.id() as i32), Signal::SIGKILL).ok();
        self.driver.wait().ok();
    }
}
