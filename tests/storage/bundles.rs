//! A bundle holds the files that its runs need, and no credentials.

use serde_json::json;

use crate::support::{CheckedReplace, Project, get_column};
use crate::{SECRET, create_project, find_files_containing, run_with_env};

fn extract_bundle(project: &Project) {
    project
        .run_shell("mkdir ../extracted; zstd -dc --long=31 ../app.bundle | tar -x -C ../extracted");
}

#[test]
fn unneeded_and_private_files_are_omitted() {
    let statements = r#"char path[99];
        sprintf(path, "%s/mesh%d.bin", "inputs", 7);
        if (!fopen(path, "r") || fscanf(fopen("list.txt", "r"), "%98s", path) != 1 || !fopen(path, "r")) return 1;
        puts("ok");"#;
    let project = create_project(statements, json!({}));
    for path in [
        "inputs/mesh7.bin",
        "downloads/table.a",
        "downloads/unused.txt",
        "deploy_key",
        "README",
    ] {
        project.write(path, "content of a file\n");
    }
    project.write("list.txt", "downloads/table.a\n");
    project.write(".gitignore", ".env\ninputs\ndownloads\n");
    project.write(".env", format!("API_TOKEN={SECRET}\n"));
    project.write("settings.yaml", "password: hunter2\n");
    project.write(
        "tls.pem",
        "-----BEGIN PRIVATE KEY-----\nbm90IGEgcmVhbCBrZXk=\n-----END PRIVATE KEY-----\n",
    );
    project.run_shell("chmod 600 .env deploy_key");
    project.commit_all("initial");

    let packed = project
        .run_perfbisect("pack -o ../app.bundle --json")
        .assert_exit_code(0)
        .parse_json();
    let expected = [
        ".env",
        ".gitignore",
        "deploy_key",
        "downloads/unused.txt",
        "settings.yaml",
        "tls.pem",
    ];
    assert_eq!(get_column(&packed["omissions"], "path"), expected);
    extract_bundle(&project);
    let files = project.run_shell(
        "cd ../extracted; find . -path '*/tree/*' -type f | cut -d/ -f4- | LC_ALL=C sort -u",
    );
    assert_eq!(
        files,
        "README\napp\napp.c\ndownloads/table.a\ninputs/mesh7.bin\nlist.txt\nperfbisect.yaml"
    );
    project
        .run_perfbisect("run ../app.bundle")
        .assert_exit_code(1);
}

#[test]
fn secrets_are_removed_and_restored_from_the_environment() {
    let statements = r#"char all[99];
        sprintf(all, "%s %s %s %s", LICENSE, getenv("API_TOKEN"), getenv("DB_PASSWORD"), getenv("SIZE"));
        unsigned hash = 0;
        for (char *next = all; *next; next++) hash = hash * 31 + *next;
        if (hash != HASH) return 1;
        puts("ok");"#;
    let variables = [
        ("LICENSE_TOKEN", "l1cense-abc123"),
        ("API_TOKEN", SECRET),
        ("DB_PASSWORD", "hunter2"),
    ];
    let expected_input = format!("l1cense-abc123 {SECRET} hunter2 64");
    let hash = expected_input.bytes().fold(0u32, |hash, byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    let build = format!(r#"gcc "-DLICENSE=\"$LICENSE_TOKEN\"" -DHASH={hash}u app.c -o app"#);
    let settings =
        json!({"build": build, "run": ". ./.env && ./app", "env": {"API_TOKEN": SECRET}});
    let project = create_project(statements, settings);
    project.write(".env", "export DB_PASSWORD=hunter2\nexport SIZE=64\n");
    project.run_shell("chmod 600 .env");

    run_with_env(&project, "pack -o ../app.bundle", &variables[..1])
        .assert_exit_code(0)
        .assert_output_contains("API_TOKEN, DB_PASSWORD, LICENSE_TOKEN");
    assert_eq!(project.run_shell("stat -c %a ../app.bundle"), "600");
    extract_bundle(&project);
    for (_, secret) in variables {
        assert_eq!(find_files_containing(&project, secret, "../extracted"), "");
    }
    project
        .run_perfbisect("run ../app.bundle")
        .assert_exit_code(3)
        .assert_output_contains("unset variables API_TOKEN");
    run_with_env(&project, "run ../app.bundle", &variables).assert_exit_code(1);
}

#[test]
fn password_of_a_git_url_is_not_stored() {
    let url = "https://me:opensesame@localhost/app.git";
    let project = create_project(r#"puts("ok");"#, json!({}));
    project.commit_all("initial");
    // git reads the local repository in place of the URL.
    let rewrite_key = format!("url.{}.insteadOf", project.root.display());
    let variables = [
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", &rewrite_key),
        ("GIT_CONFIG_VALUE_0", url),
    ];
    project.write(
        "../remote.yaml",
        project
            .read("perfbisect.yaml")
            .replace_once(r#""run":"#, &format!(r#""git": "{url}", "run":"#)),
    );

    run_with_env(&project, "pack ../remote.yaml -o ../app.bundle", &variables).assert_exit_code(0);
    extract_bundle(&project);
    assert_eq!(
        find_files_containing(&project, "opensesame", "../extracted ../store"),
        ""
    );
    assert!(
        !project
            .run_perfbisect("run ../app.bundle")
            .assert_exit_code(1)
            .stderr
            .contains("unset variables")
    );
}
