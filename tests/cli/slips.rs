//! An unset variable or a command in the wrong place costs no data.

use std::fs;

use crate::support::{Home, flip};

#[test]
fn forget_takes_no_slip_for_an_order() {
    let home = Home::new();
    let id = home.run("backup src --json", 0).json()["id"].as_str().unwrap().to_owned();
    home.run("backup src", 0);
    for (flags, cause) in [
        ("--tag '' --keep-last 1", "tag is empty"),
        ("--keep-tag '' --keep-last 1", "tag is empty"),
        (&id[..1], "at least 8 digits"),
        (&format!("{id} --host other"), "does not fit"),
    ] {
        assert!(home.run(&format!("forget {flags}"), 2).err.contains(cause), "{flags}");
    }
    home.run("init --profile laptop --store d", 0);
    let profile = ".config/strew/laptop.toml";
    home.write(profile, fs::read_to_string(home.path(profile)).unwrap() + "[forget]\nkeep-last = 1\n");
    assert!(home.run("forget --profile laptop --store a --store b --store c", 2).err.contains("another repository"));
    assert_eq!(home.run("snapshots --json", 0).json().as_array().unwrap().len(), 2);
    home.write(profile, "[forget]\nkeep-last = 1\n");
    assert!(home.run("forget --profile laptop --store a --store b --store c", 0).out.contains("Forgot 1 "));
}

#[test]
fn a_backup_that_excludes_every_file_saves_no_snapshot() {
    let home = Home::new();
    assert!(home.run("backup src --exclude '*'", 1).err.contains("every file is excluded"));
    assert_eq!(home.run("snapshots --json", 0).out.trim(), "[]");
    home.run("backup src --exclude '*' --allow-empty", 0);
    home.run("backup src --exclude-if-present empty", 0);
    assert_eq!(home.saved_files().len(), 3);
}

#[test]
fn init_takes_over_no_profile_that_is_in_use() {
    let home = Home::new();
    ["a", "b", "c"].iter().for_each(|store| home.rename(store, &format!("unmounted-{store}")));
    assert!(home.run("init", 1).err.contains("already names") && !home.path("a").exists());
    home.write(".config/strew/default.toml", "stores = ['~/unmounted-a', '~/unmounted-b']");
    assert!(home.run("init --store try", 1).err.contains("already names") && !home.path("try").exists());
}

#[test]
fn a_dump_that_fails_replaces_no_file() {
    let home = Home::new();
    home.run("backup src", 0);
    for store in ["a", "b", "c"] {
        flip(&home.largest(&format!("{store}/packs")), 1000);
    }
    home.write("mine", "content");
    for path in ["src/deep/er/photo.bin", "src"] {
        home.run(&format!("dump latest:{path} --target mine"), 1);
        assert_eq!(fs::read(home.path("mine")).unwrap(), b"content");
    }
}

#[test]
fn merge_gives_only_the_file_that_was_meant() {
    let home = Home::empty();
    home.write("shop.sql", "content");
    assert!(home.run("split shop.sql --name test/shop.sql --store a", 2).err.contains("without a folder"));
    home.run("split shop.sql --store a", 0);
    assert_eq!(home.run("merge shop.sql --store a --output /dev/stdout", 0).out, "content");
    let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
    let status = home.command("merge shop.sql --store a --output -").stdout(closed).output().unwrap().status;
    assert_eq!(status.code(), Some(1));
}

#[test]
fn latest_says_when_it_has_only_a_part_of_the_folder() {
    let home = Home::new();
    let whole = home.run("backup src --json", 0).json()["id"].as_str().unwrap()[..8].to_owned();
    home.run("backup src/deep", 0);
    assert!(home.run("restore latest:src --target out", 0).err.contains(&format!("the older {whole} has all")));
    assert_eq!(home.run("restore latest:src/deep --target deep", 0).err + &home.run("ls latest", 0).err, "");
}

#[test]
fn a_list_of_stores_is_not_taken_for_one() {
    assert!(Home::empty().run("init --store a,b,c", 2).err.contains("once for each store"));
}

#[test]
fn an_archive_goes_to_no_terminal_that_is_named_as_the_target() {
    let home = Home::new();
    fs::create_dir(home.path("src/small")).unwrap();
    home.run("backup src", 0);
    assert!(home.run("dump latest:src/small --target /dev/ptmx", 2).err.contains("is a folder"));
}
