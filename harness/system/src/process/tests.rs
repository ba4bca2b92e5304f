use std::collections::BTreeSet;

use perfbisect_core::verify::Disturbance;

use super::*;

#[test]
fn output_and_exit_code_are_captured() {
    let output = Command::shell("cat; printf '\\377' >&2; exit 3")
        .input("hello")
        .run()
        .unwrap();
    assert_eq!(
        (output.termination, &*output.stdout, &*output.stderr),
        (Termination::Exited(3), "hello", "\u{fffd}")
    );
}

#[test]
fn hanging_command_times_out() {
    let output = Command::new("sleep")
        .arg("600")
        .timeout(Duration::from_millis(50))
        .run()
        .unwrap();
    assert_eq!(output.termination, Termination::TimedOut);
}

#[test]
fn shell_is_used_only_for_shell_syntax() {
    assert_eq!(
        Command::shell("./app --size 'very small'").to_string(),
        "./app --size 'very small'"
    );
    for line in ["./app < input", "N=/tmp ./app", "cd bin", "./app $N"] {
        assert_eq!(Command::shell(line).program, "/bin/sh", "{line}");
    }
}

#[test]
fn trace_separates_inputs_from_outputs() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().canonicalize().unwrap();
    std::fs::create_dir(root.join("sub")).unwrap();
    std::fs::write(root.join("input"), "x").unwrap();
    let script = "cd sub; cat ../input > made; cat made absent; mv made ../moved; ls .";
    let accesses = Command::shell(script)
        .cwd(&root)
        .traced()
        .run()
        .unwrap()
        .accesses
        .unwrap();
    let list_relative_paths = |paths: &BTreeSet<PathBuf>| -> Vec<String> {
        paths
            .iter()
            .filter_map(|path| path.strip_prefix(&root).ok())
            .map(to_lossy_string)
            .collect()
    };
    assert_eq!(list_relative_paths(&accesses.read), ["input"]);
    assert_eq!(
        list_relative_paths(&accesses.written),
        ["moved", "sub/made"]
    );
    assert_eq!(list_relative_paths(&accesses.missing), ["sub/absent"]);
    assert_eq!(list_relative_paths(&accesses.listed), ["sub"]);
    assert!(accesses.executed.iter().any(|path| path.ends_with("cat")));
    assert!(accesses.read.iter().any(|path| path.ends_with("libc.so.6")));
}

#[test]
fn local_socket_server_is_unknown_input_regardless_of_name() {
    let uses_network = |path: &str| {
        let script = format!("import socket; socket.socket(socket.AF_UNIX).connect_ex('{path}')");
        Command::new("/usr/bin/python3")
            .args(["-c", &script])
            .traced()
            .run()
            .unwrap()
            .accesses
            .unwrap()
            .network
    };
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("nscd")).unwrap();
    for name in ["database", "nscd/socket", "cuda-results"] {
        let path = directory.path().join(name);
        assert!(
            !uses_network(&to_lossy_string(&path)),
            "no server listens at {name}"
        );
        let _listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        assert!(uses_network(&to_lossy_string(&path)), "{name}");
    }
}

#[test]
fn vfork_child_memory_is_reopened_after_exec() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().canonicalize().unwrap();
    // A static program has `name` at a fixed address, with different content in the parent and in
    // the child.
    let source = "#include <fcntl.h>\n#include <unistd.h>\nchar name[] = \"parent\";\n\
         int main(int count, char **words) { int wait(int *);\n\
         if (count > 1) name[0] = 'P'; else if (!vfork()) execl(*words, *words, \"\", NULL); \
         else wait(0);\nopen(name, O_RDONLY); }";
    Command::new("cc")
        .args(["-static", "-xc", "-"])
        .input(source)
        .cwd(&root)
        .read_stdout()
        .unwrap();
    let accesses = Command::new("./a.out")
        .cwd(&root)
        .traced()
        .run()
        .unwrap()
        .accesses
        .unwrap();
    assert_eq!(
        accesses.missing,
        [root.join("Parent"), root.join("parent")].into()
    );
}

#[test]
fn output_larger_than_pipe_buffer_is_complete() {
    let output = Command::shell("head -c 3000000 /dev/zero; echo end >&2")
        .run()
        .unwrap();
    assert_eq!((output.stdout.len(), &*output.stderr), (3_000_000, "end\n"));
}

/// nix's `Signal` type has no real-time signals, so the clock tracer forwards them as integers.
#[test]
fn disturbed_command_receives_real_time_signals() {
    let mut command = Command::shell("trap 'echo received' 40; kill -40 $$; echo end");
    command.disturb_timing = Some(Disturbance::plan_runs(0.01, 0.01)[0]);
    let output = command.timeout(Duration::from_secs(60)).run().unwrap();
    assert_eq!(output.stdout, "received\nend\n");
}
