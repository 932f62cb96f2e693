//! Telling a file that was removed during the backup from one whose listed name cannot be opened.
//!
//! Both give "not found". The second happens on network and FUSE mounts, to names that they cannot spell both ways.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use rustix::fs::OFlags;

use crate::fs;
use crate::names::SortedNames;

/// So many are looked for with one listing.
const MAX_PENDING: usize = 1 << 16;

/// Entries of one directory that were listed and then not found.
#[derive(Default)]
pub(super) struct Vanished {
    dir: Option<Arc<OwnedFd>>,
    /// By name.
    paths: HashMap<Vec<u8>, BString>,
}

fn is_not_found(dir: &OwnedFd, name: &[u8]) -> bool {
    let reach = || match fs::kind(&fs::lstat(dir, name)?) {
        kind if kind.is_file() || kind.is_dir() => fs::open(dir, name, OFlags::NOFOLLOW).map(drop),
        _ => io::Result::Ok(()),
    };
    reach().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

impl Vanished {
    /// Notes one more, and may [`Self::settle`] earlier ones.
    pub fn add(&mut self, dir: Arc<OwnedFd>, path: BString) -> Vec<BString> {
        let goes_on = self.dir.as_ref().is_some_and(|last| Arc::ptr_eq(last, &dir)) && self.paths.len() < MAX_PENDING;
        let unreachable = if goes_on { Vec::new() } else { self.settle() };
        self.dir = Some(dir);
        self.paths.insert(path.rsplit_str("/").next().unwrap_or_default().to_vec(), path);
        unreachable
    }

    /// The paths that are still listed and still not found.
    pub fn settle(&mut self) -> Vec<BString> {
        let Self { dir: Some(dir), mut paths } = std::mem::take(self) else { return Vec::new() };
        // Twice, as a lock file may come and go between a listing and a look.
        for _ in 0..2 {
            let mut listed = HashMap::new();
            let seen = |name: &[u8], _| listed.extend(paths.remove_entry(name).filter(|_| is_not_found(&dir, name)));
            let _ = fs::open_dir(&dir, b".").and_then(|fresh| SortedNames::read(fresh, seen));
            paths = listed;
            if paths.is_empty() {
                break;
            }
        }
        paths.into_values().collect()
    }
}
