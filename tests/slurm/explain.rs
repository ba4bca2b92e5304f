//! `explain` runs no workload on the machine that submits the jobs.

use crate::cluster::Cluster;
use crate::support::{CheckedReplace, Project, SPIN, get_column};

/// Each run creates a directory in `hosts` that is named after its host.
fn create_host_recording_project() -> Project {
    let project = Project::new();
    project.run_shell("mkdir ../hosts");
    let record_host = format!(
        r#"char host[64];
           gethostname(host, sizeof host);
           if (chdir({:?}) != 0) return 1;
           mkdir(host, 0777);
           spin();"#,
        project.get_sibling_path("hosts")
    );
    let source = SPIN.replace_once("    spin();", &record_host);
    project.write(
        "spin.c",
        format!("#include <sys/stat.h>\n#include <unistd.h>\n{source}"),
    );
    project
}

#[test]
fn explain_runs_workloads_only_on_compute_nodes() {
    let project = create_host_recording_project();
    let cluster = Cluster::start(&project);
    let finding = cluster
        .run_perfbisect("explain spin.c --toolchain gcc --good=-O2 --bad='-O2 -DWORK=20'")
        .assert_exit_code(0)
        .parse_json();
    assert!(
        get_column(&finding["culprits"], "name").contains(&"-DWORK=20"),
        "{finding:#}"
    );
    assert!(finding["explanation"]["report"].is_string(), "{finding:#}");

    let hosts = project.run_shell("ls ../hosts");
    assert!(!hosts.is_empty());
    assert!(
        hosts.lines().all(|host| host.starts_with("node")),
        "{hosts}"
    );
    // A container may refuse perf events, and then these tasks end before they start the workload.
    let job_names = cluster.run_shell("squeue -h -r -t all -o %j").stdout;
    for kind in ["-profile-", "-cpu-counters-", "-run-inputs-"] {
        assert!(job_names.contains(kind), "no {kind} job in:\n{job_names}");
    }
}
