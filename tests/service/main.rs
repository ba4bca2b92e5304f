//! `perfbisect serve`: real compilers and repositories, a real browser, and a webhook receiver on
//! loopback.

mod browser;
#[path = "../toolchains/channel.rs"]
#[allow(dead_code, reason = "its broken links are for the tests of installing")]
mod channel;
mod end_to_end;
mod fixture;
mod pages;
mod queue;
mod receiver;
mod safety;
mod server;
mod states;
mod suite_jobs;
#[path = "../support/mod.rs"]
mod support;
mod watch;

use receiver::WebhookReceiver;
use support::{CheckedReplace, Project, SPIN};

/// The suite `app`, which a request starts. Its one cell is compared with its own history.
fn create_spin_project(receiver: &WebhookReceiver, settings: &str) -> Project {
    let project = Project::with_files(&[
        (
            "perfbisect.yaml",
            "name: app\nworkloads: [{name: spin, sources: [spin.c]}]\nthreshold: 25%\n",
        ),
        ("../nightly.yaml", &receiver.format_config(settings)),
    ]);
    project.set_spin_work(2);
    project
}

impl Project {
    /// Rewrites `spin.c`. While the file `hold` exists, the program blocks and creates the file
    /// `held`.
    fn set_spin_work(&self, work: u32) {
        let block_path = self.get_sibling_path("hold");
        let blocked_path = self.get_sibling_path("held");
        let wait_loop = format!(
            "    while (!access({block_path:?}, F_OK)) creat({blocked_path:?}, 0666), \
             usleep(50000);\n    spin();"
        );
        let header = format!("#include <fcntl.h>\n#include <unistd.h>\n#define WORK {work}\n");
        self.write(
            "spin.c",
            header + &SPIN.replace_once("    spin();", &wait_loop),
        );
    }

    fn block_workload(&self) {
        self.write("../hold", "");
    }

    /// Waits until an execution of the program is blocked.
    fn wait_until_blocked(&self) {
        std::fs::remove_file(self.get_sibling_path("held")).ok();
        support::wait_until("the program runs", || {
            self.get_sibling_path("held").exists()
        });
    }

    fn unblock_workload(&self) {
        std::fs::remove_file(self.get_sibling_path("hold")).unwrap();
    }
}
