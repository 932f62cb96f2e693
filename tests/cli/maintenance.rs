//! Changing stores and keys.

use serde_json::Value;

use crate::support::{Home, expect, random};

/// Runs `work`, and demands that the stores a, b and c hold the same afterwards.
#[track_caller]
pub fn assert_writes_nothing<T>(home: &Home, work: impl FnOnce() -> T) -> T {
    let contents = || {
        let files = ["a", "b", "c"].into_iter().flat_map(|store| home.files(store));
        Vec::from_iter(files.map(|file| (std::fs::read(&file).unwrap(), file)))
    };
    let (before, result) = (contents(), work());
    assert!(contents() == before, "a store was written to");
    result
}

pub fn kill_when(home: &Home, line: &str, is_time: impl Fn() -> bool) {
    let mut child = home.command(line).stdout(std::process::Stdio::null()).spawn().unwrap();
    while !is_time() {
        assert_eq!(child.try_wait().unwrap(), None, "{line} ended too soon");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child.kill().unwrap();
    child.wait().unwrap();
}

/// The exit status when the output goes into a closed pipe.
pub fn status_without_reader(home: &Home, line: &str) -> i32 {
    let (_, writer) = std::io::pipe().unwrap();
    home.command(line).stdout(writer).output().unwrap().status.code().unwrap()
}

#[test]
fn a_repository_grows_from_one_store_to_two_of_three_and_outlives_them_all() {
    let home = Home::empty();
    home.write("src/file", random(1, 500_000));
    home.run("init --store a", 0);
    home.run("backup src", 0);
    home.run("store add b", 0);
    home.run("store add c --need 2", 0);
    assert!((250_000..300_000).contains(&home.bytes_in("a")));
    home.remove("a");
    home.run("store replace a d", 0);
    home.run("store replace b e", 0);
    home.remove("b");
    home.remove("c");
    home.run("store replace c c", 0);
    home.run("check --read-data", 0);
    home.run("status --max-age 1h", 0);
    home.run("status --max-age 0s", 1);
    home.remove("d");
    home.assert_restores("");
}

#[test]
fn a_change_of_stores_that_is_killed_restores_meanwhile_and_resumes() {
    for (stores, change) in [("--store a --store b", "store add c --need 2"), ("--store a", "store replace a c")] {
        let home = Home::empty();
        home.run(&format!("init {stores}"), 0);
        for seed in 0..3 {
            home.write(format!("src/{seed}"), random(seed, 2 << 20));
            home.run("backup src", 0);
        }
        kill_when(&home, change, || home.path("c/packs").exists());
        home.assert_restores("");
        // A nightly job may come before the person does. It may refuse, and must do no harm.
        home.command("prune --grace 0s --max-repack-size 0").output().unwrap();
        home.run(change, 0);
        home.remove("a");
        home.assert_restores("");
        assert_eq!(home.run("snapshots --json", 0).json().as_array().unwrap().len(), 3, "{change}");
    }
}

#[test]
fn a_store_that_cannot_join_changes_nothing() {
    let home = Home::new();
    home.run("backup src", 0);
    home.run("init --profile other --store foreign", 0);
    expect(home.program("cp").args(["-r", "a", "copy"]), 0);
    let profile = || std::fs::read(home.path(".config/strew/default.toml")).unwrap();
    let before = profile();
    assert_writes_nothing(&home, || {
        assert!(home.run("store add foreign", 1).err.contains("another repository"));
        assert!(home.run("store add copy", 2).err.contains("member"));
        assert!(home.run("store replace a b", 2).err.contains("member already"));
        assert!(home.run("store replace typo d", 2).err.contains("strew store list"));
        home.run("store add d --need 5", 2);
    });
    assert!(profile() == before && !home.path("d").exists());
}

#[test]
fn a_member_is_replaced_by_its_id_and_a_machine_with_the_old_list_is_told() {
    let home = Home::new();
    home.run("backup src", 0);
    let list = || home.run("store list --json", 0).json();
    let change = format!("store replace {} d", &list()[0]["id"].as_str().unwrap()[..8]);
    home.run(&change, 0);
    home.run(&change, 0);
    assert_eq!(list()[0]["store"], home.path("d").to_str().unwrap());
    let said = home.run("backup src --store a --store b --store c", 4).err;
    assert!(said.contains("/a: it is no longer one of") && said.contains("/d: it is not among"), "{said}");
}

#[test]
fn a_write_only_key_adds_and_does_nothing_else() {
    let home = Home::new();
    home.run("backup src", 0);
    home.write("pw", "writer\n");
    let id = home.run("key add --write-only --new-password-file pw --json", 0).json()["id"].clone();
    let writer = |line: &str, status| home.run(&format!("{line} --password-file pw --no-cache"), status);
    assert!(writer("backup src --json", 0).json()["new_bytes"].as_u64().unwrap() < 10_000);
    for line in ["restore latest --target out", "ls latest", "forget --keep-last 1", "prune", "key remove 0"] {
        assert!(writer(line, 1).err.contains("write-only"), "{line}");
    }
    assert_eq!(writer("snapshots --json", 0).json()[0]["paths"], Value::Null);
    assert_eq!(home.run("forget --keep-last 1 --json", 0).json()["removed"], serde_json::json!([]));

    let old_file =
        home.files("a/keys").iter().map(|path| (path.clone(), std::fs::read(path).unwrap())).collect::<Vec<_>>();
    home.run(&format!("key remove {}", id.as_str().unwrap()), 0);
    old_file.iter().for_each(|(path, bytes)| home.write(path, bytes));
    assert!(writer("backup src", 1).err.contains("removed"));
    assert_eq!(home.run("snapshots --json", 0).json().as_array().unwrap().len(), 2);
    let own = home.run("key list --json", 0).json()[0]["id"].clone();
    home.run(&format!("key remove {}", own.as_str().unwrap()), 1);

    expect(home.command("key passwd").env("STREW_NEW_PASSWORD", "newer"), 0);
    assert!(home.run("snapshots", 1).err.contains("wrong password"));
    home.assert_restores("--password-command 'echo newer'");
}
