//! Generates small projects whose run time is set through one of many kinds of input.

use std::path::Path;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::json;

/// What a revision of a generated project does.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Revision {
    pub delay_ms: u32,
    pub answer: u32,
    /// Appears only in a comment and in a file that nothing reads.
    pub comment: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum BuildSystem {
    Sources,
    Shell,
    Make,
    CMake,
    SharedLibrary,
    StaticLibrary,
}

/// How the delay reaches the program.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum InputKind {
    Constant,
    Header,
    SuiteFlags,
    DataFile,
    StandardInput,
    Script,
    SymlinkMadeByRun,
    DirectorySymlinkMadeByRun,
    HardLinkMadeByRun,
    CommittedSymlink,
    SymlinkTarget,
    ProcPath,
    FileSize,
    FileExistence,
    DirectoryListing,
    ReadAfterFirstRun,
    IoUring,
    GeneratedHeader,
    GeneratedData,
    AppendedPayload,
    ExtraSection,
    /// No fingerprint covers the times of the files in a tree.
    ModificationTime,
}

impl InputKind {
    pub(crate) const ALL: [InputKind; 22] = {
        use InputKind::*;
        [
            Constant,
            Header,
            SuiteFlags,
            DataFile,
            StandardInput,
            Script,
            SymlinkMadeByRun,
            DirectorySymlinkMadeByRun,
            HardLinkMadeByRun,
            CommittedSymlink,
            SymlinkTarget,
            ProcPath,
            FileSize,
            FileExistence,
            DirectoryListing,
            ReadAfterFirstRun,
            IoUring,
            GeneratedHeader,
            GeneratedData,
            AppendedPayload,
            ExtraSection,
            ModificationTime,
        ]
    };
}

const DIRECTORY_NAMES: [&str; 9] = [
    "plain",
    "pocl",
    ".nv",
    "with space",
    "run-12:30",
    "größe",
    "cache/artifacts",
    "cuda",
    "a'b",
];
const DATA_NAMES: [&str; 8] = [
    "input.txt",
    "input.d",
    "table.a",
    "mesh.o",
    "case.pch",
    "config.log",
    "fort.7",
    "model.pyc",
];

const PRELUDE: &str = r#"#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
static int read_number(FILE *file) { int number; if (!file || fscanf(file, "%d", &number) != 1) exit(9); return number; }
"#;

/// Opens `DATA` through io_uring, or directly where the kernel forbids that.
const IO_URING_READER: &str = r#"struct io_uring_params params = {0};
int ring = syscall(SYS_io_uring_setup, 1, &params);
if (ring < 0) return read_number(fopen(DATA, "r"));
char *queues = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
struct io_uring_sqe *entry = mmap(0, sizeof *entry, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
*entry = (struct io_uring_sqe){.opcode = IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (unsigned long)DATA};
__atomic_store_n((unsigned *)(queues + params.sq_off.tail), 1, __ATOMIC_RELEASE);
syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, 0, 0);
return read_number(fdopen(((struct io_uring_cqe *)(queues + params.cq_off.cqes))->res, "r"));"#;

const SECTION_READER: &str = r#"static char bytes[1 << 20];
size_t size = fread(bytes, 1, sizeof bytes, fopen("/proc/self/exe", "r"));
char marker[] = "delay:";
marker[0] ^= 32;
return atoi((char *)memmem(bytes, size, marker, 6) + 6);"#;

#[derive(Debug, Clone)]
pub(crate) struct GeneratedProject {
    pub build_system: BuildSystem,
    pub input: InputKind,
    pub directory_name: &'static str,
    data_name: &'static str,
}

/// The parts of a project that depend on its kind of input.
#[derive(Default)]
struct InputFiles {
    /// The body of `int get_delay(void)`.
    reader: String,
    files: Vec<(String, String)>,
    symlinks: Vec<(&'static str, String)>,
    before_build: String,
    after_build: String,
    run: Option<String>,
    flags: String,
}

/// How to build and run a revision without perfbisect.
pub(crate) struct ManualCommands {
    pub build: String,
    pub run: String,
    pub flags: String,
}

impl GeneratedProject {
    pub(crate) fn new(input: InputKind, rng: &mut StdRng) -> GeneratedProject {
        use BuildSystem::*;
        let mut build_system = *[Sources, Shell, Make, SharedLibrary, StaticLibrary]
            .choose(rng)
            .unwrap();
        // CMake is the slowest, so it is chosen rarely.
        if rng.random_ratio(1, 12) {
            build_system = CMake;
        }
        let directory_name = DIRECTORY_NAMES.choose(rng).unwrap();
        let data_name = DATA_NAMES.choose(rng).unwrap();
        let mut generated = GeneratedProject {
            build_system,
            input,
            directory_name,
            data_name,
        };
        let parts = generated.describe_input(0);
        if build_system == Sources
            && !(parts.before_build.is_empty() && parts.after_build.is_empty())
        {
            generated.build_system = Shell;
        }
        generated
    }

    fn describe_input(&self, delay: u32) -> InputFiles {
        let data = self.data_name;
        let read = |path: &str| format!("return read_number(fopen(\"{path}\", \"r\"));");
        let mut parts = InputFiles {
            files: vec![(data.into(), format!("{delay}\n"))],
            ..InputFiles::default()
        };
        let mut set_only_file = |name: &str, text: String| parts.files = vec![(name.into(), text)];
        let include_header = "\n#include \"delay.h\"\nreturn DELAY;".to_owned();
        parts.reader = match self.input {
            InputKind::Constant => {
                parts.files.clear();
                format!("return {delay};")
            }
            InputKind::Header => {
                set_only_file("delay.h", format!("#define DELAY {delay}\n"));
                include_header
            }
            InputKind::SuiteFlags => {
                parts.files.clear();
                parts.flags = format!("-DDELAY={delay}");
                "return DELAY;".into()
            }
            InputKind::DataFile => read(data),
            InputKind::StandardInput => {
                parts.run = Some(format!("./app < {data}"));
                "return read_number(stdin);".into()
            }
            InputKind::Script => {
                set_only_file("start.sh", format!("DELAY={delay} ./app\n"));
                parts.run = Some("sh start.sh".into());
                "return atoi(getenv(\"DELAY\"));".into()
            }
            InputKind::SymlinkMadeByRun | InputKind::HardLinkMadeByRun => {
                let option = if self.input == InputKind::SymlinkMadeByRun {
                    "-sf"
                } else {
                    "-f"
                };
                parts.run = Some(format!("ln {option} {data} fort.10 && ./app"));
                read("fort.10")
            }
            InputKind::DirectorySymlinkMadeByRun => {
                set_only_file(&format!("cases/{data}"), format!("{delay}\n"));
                parts.run = Some("ln -sfn cases current && ./app".into());
                read(&format!("current/{data}"))
            }
            InputKind::CommittedSymlink => {
                parts.symlinks.push(("link", data.into()));
                read("link")
            }
            InputKind::SymlinkTarget => {
                parts.files = (0..=40)
                    .map(|name| (format!("levels/{name}"), String::new()))
                    .collect();
                parts.symlinks.push(("link", format!("levels/{delay}")));
                "char target[64] = \"\"; readlink(\"link\", target, 63); return atoi(target + 7);"
                    .into()
            }
            InputKind::ProcPath => {
                parts.run = Some(format!("./app {data}"));
                read(&format!("/proc/self/cwd/{data}"))
            }
            InputKind::FileSize => {
                set_only_file(data, "x".repeat(delay as usize));
                format!("struct stat info; return stat(\"{data}\", &info) ? 0 : info.st_size;")
            }
            InputKind::FileExistence => {
                parts.files.retain(|_| delay > 20);
                format!("return access(\"{data}\", F_OK) ? 4 : 40;")
            }
            InputKind::DirectoryListing => {
                parts.files = (0..delay)
                    .map(|name| (format!("jobs/{name}"), String::new()))
                    .collect();
                "int count = -2; for (DIR *jobs = opendir(\"jobs\"); readdir(jobs);) \
                 count++; return count;"
                    .into()
            }
            InputKind::ReadAfterFirstRun => {
                format!(
                    "if (access(\"warm\", F_OK)) return fclose(fopen(\"warm\", \"w\")) + 4;\n{}",
                    read(data)
                )
            }
            InputKind::IoUring => format!("\n#define DATA \"{data}\"\n{IO_URING_READER}"),
            InputKind::GeneratedHeader => {
                set_only_file("delay.in", format!("#define DELAY {delay}\n"));
                parts.before_build = "cp delay.in delay.h && ".into();
                include_header
            }
            InputKind::GeneratedData => {
                set_only_file("table.in", format!("{delay:02}\n"));
                parts.after_build = format!(" && cp table.in {data}");
                read(data)
            }
            InputKind::AppendedPayload | InputKind::ExtraSection => {
                set_only_file("payload", format!("Delay:{delay:02}\n"));
                parts.after_build = match self.input {
                    InputKind::AppendedPayload => " && cat payload >> app".into(),
                    _ => " && objcopy --add-section .settings=payload app".into(),
                };
                SECTION_READER.into()
            }
            InputKind::ModificationTime => {
                parts.after_build = format!(" && touch -d @$(cat {data}) stamp");
                "struct stat info; stat(\"stamp\", &info); return info.st_mtime;".into()
            }
        };
        parts
    }

    /// Replaces the files in `root`, apart from its repository, with those of `revision`.
    pub(crate) fn write_revision(&self, root: &Path, revision: Revision) -> ManualCommands {
        std::fs::create_dir_all(root).unwrap();
        for path in root
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| !path.ends_with(".git"))
        {
            std::fs::remove_file(&path)
                .or_else(|_| std::fs::remove_dir_all(&path))
                .unwrap();
        }
        let write_file = |name: &str, text: &str| {
            std::fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            std::fs::write(root.join(name), text).unwrap();
        };
        let parts = self.describe_input(revision.delay_ms);
        for (name, text) in &parts.files {
            write_file(name, text);
        }
        for (name, target) in &parts.symlinks {
            std::os::unix::fs::symlink(target, root.join(name)).unwrap();
        }
        write_file("NOTES", &revision.comment.to_string());
        write_file(
            "delay.c",
            &format!(
                "{PRELUDE}// {}\nint get_delay(void) {{ {} }}\n",
                revision.comment, parts.reader
            ),
        );
        let main = format!(
            "int main(void) {{ usleep(1000 * get_delay()); printf(\"answer=%d\\n\", {}); }}",
            revision.answer
        );
        write_file(
            "main.c",
            &format!("#include <stdio.h>\n#include <unistd.h>\nint get_delay(void);\n{main}\n"),
        );
        let compile = match self.build_system {
            BuildSystem::Sources | BuildSystem::Shell => "$CC main.c delay.c -o app",
            BuildSystem::Make => {
                write_file("Makefile", "app: main.o delay.o\n\t$(CC) $^ -o $@\n");
                "make"
            }
            BuildSystem::CMake => {
                write_file(
                    "CMakeLists.txt",
                    "cmake_minimum_required(VERSION 3.16)\n\
                     project(app C)\nadd_executable(app main.c delay.c)\n",
                );
                "cmake -G Ninja -S . -B out && cmake --build out && cp out/app app"
            }
            BuildSystem::SharedLibrary => {
                "$CC -shared -fPIC delay.c -o libdelay.so && $CC main.c -L. -ldelay \
                 -Wl,-rpath,. -o app"
            }
            BuildSystem::StaticLibrary => {
                "$CC -c delay.c && ar rc libdelay.a delay.o && $CC main.c libdelay.a -o app"
            }
        };
        let commands = ManualCommands {
            build: format!("{}{compile}{}", parts.before_build, parts.after_build),
            run: parts.run.unwrap_or("./app".into()),
            flags: format!("-O1 {}", parts.flags),
        };
        let workload = match self.build_system {
            BuildSystem::Sources => {
                json!({"name": "app", "sources": ["main.c", "delay.c"], "run": commands.run})
            }
            _ => json!({"name": "app", "build": commands.build, "run": commands.run}),
        };
        // The threshold and the budget only keep a busy machine from prolonging the verdicts.
        let matrix = json!({"toolchains": ["gcc"], "flags": {"release": commands.flags}});
        let suite = json!({"name": "generated", "threshold": "40%", "budget": "3s", "workloads": [workload], "matrix": matrix});
        write_file("perfbisect.yaml", &suite.to_string());
        commands
    }
}
