//! `strew dump`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};

use crate::support::{Home, expect, flip, random};

/// Adds to `src` all that a tar header has no room for. It needs root.
pub fn add_awkward_files(home: &Home) {
    let long = [&b"src/"[..], &[b'\xfe'; 200], b"/", &[b'n'; 255]].concat();
    let long = home.path(OsStr::from_bytes(&long));
    home.write(&long, "long");
    fs::hard_link(&long, home.path(OsStr::from_bytes(b"src/\xff-second\nname"))).unwrap();
    symlink(&long, home.path("src/long-target")).unwrap();
    let sparse = File::create(home.path("src/sparse")).unwrap();
    sparse.set_len(20 << 20).unwrap();
    for offset in [0, (9 << 20) + 1] {
        sparse.write_all_at(&random(2, 5000), offset).unwrap();
    }
    let script = "cd src; mkfifo fifo; mknod char c 511 70000; mknod block b 7 1; truncate -s 3M hole
        touch -d '1960-01-01 00:00:00.25' empty; touch -d '2300-01-01 00:00:00.000000001' fifo
        chown 3000000:4000000 notes.txt; chmod 6755 notes.txt; setfattr -n 'user.a=%3D' -v 0x000aff notes.txt
        setfacl -m u:1234:r-x,d:g:99:rw- deep";
    expect(home.program("sh").args(["-ec", script]), 0);
}

/// What `assert_same` leaves out: attributes and holes.
pub fn assert_same_attributes_and_holes(home: &Home, copy: &str) {
    let attributes = |folder| {
        let mut command = home.program("getfattr");
        expect(command.current_dir(home.path(folder)).args(["-d", "-m-", "-ehex", "notes.txt", "deep"]), 0).out
    };
    assert!(attributes("src").contains("system.posix_acl_default"));
    assert_eq!(attributes(copy), attributes("src"));
    assert!(home.path(copy).join("sparse").metadata().unwrap().blocks() < 4096);
}

fn names(home: &Home, arguments: &str) -> Vec<String> {
    home.run(&format!("dump {arguments} --target out.tar"), 0);
    let mut archive = tar::Archive::new(File::open(home.path("out.tar")).unwrap());
    archive.entries().unwrap().map(|entry| String::from_utf8(entry.unwrap().path_bytes().into()).unwrap()).collect()
}

#[test]
fn a_file_comes_out_exactly_with_a_store_gone() {
    let home = Home::new();
    home.run("backup src", 0);
    home.remove("a");
    assert!(home.run("dump latest src/deep/er/photo.bin -t out", 0).err.contains("1 of the 3 stores is missing"));
    assert!(fs::read(home.path("out")).unwrap() == random(1, 300_000));
    assert_eq!(home.run("dump latest:src/notes.txt", 0).out, "a secret plan\n".repeat(100));
    assert!(home.run("dump latest src/link", 1).err.contains("is a link to notes.txt"));
}

#[test]
fn a_stream_is_found_behind_a_newer_snapshot_of_the_working_directory() {
    let home = Home::new();
    home.run("backup --stdin-filename shop.sql --stdin-from-command echo rows", 0);
    home.run("backup src", 0);
    assert_eq!(expect(home.command("dump latest shop.sql").current_dir(home.path("src")), 0).out, "rows\n");
}

#[test]
fn names_in_an_archive_start_after_the_colon() {
    let home = Home::new();
    home.run("backup src", 0);
    assert_eq!(names(&home, "latest:src/deep"), ["./", "./er/", "./er/photo.bin"]);
    assert_eq!(names(&home, "latest:src /deep/er/"), ["deep/er/", "deep/er/photo.bin"]);
    let whole = home.path("src/deep/er/").display().to_string()[1..].to_owned();
    assert_eq!(names(&home, "latest src/deep/er"), [whole.clone(), whole + "photo.bin"]);
}

#[test]
fn lost_data_and_a_full_disk_fail_and_name_the_file() {
    let home = Home::new();
    home.run("backup src", 0);
    assert!(home.run("dump latest src/empty/.. --target /dev/full", 1).err.contains("No space left"));
    for store in ["a", "b", "c"] {
        flip(&home.largest(store), 100_000);
    }
    for line in ["dump latest src", "dump latest src/deep/er/photo.bin"] {
        assert!(home.run(line, 1).err.contains("photo.bin: its data is missing or damaged"), "{line}");
    }
}

#[test]
#[ignore = "needs root, GNU tar, setfacl and setfattr"]
fn gnu_tar_extracts_the_same_tree() {
    let home = Home::new();
    add_awkward_files(&home);
    home.run("backup src", 0);
    home.run("dump latest:src --target out.tar", 0);
    for (folder, flag) in [("raw", "--xattrs-include=*"), ("text", "--acls")] {
        fs::create_dir(home.path(folder)).unwrap();
        expect(home.program("tar").args(["-xpf", "out.tar", "--xattrs", flag, "-C", folder]), 0);
        home.assert_same("src", folder);
        assert_same_attributes_and_holes(&home, folder);
    }
}
