//! What `--delete` must leave alone, although the snapshot lacks it.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self as raw, AtFlags, CWD, OFlags, StatxAttributes, StatxFlags};

use super::Run;
use crate::format::records::{Kind, is_store_folder};
use crate::fs;

/// By its contents, as a store that is down, was not named or is another repository's must be spared too.
fn holds_store(dir: &OwnedFd) -> bool {
    [Kind::Identity, Kind::Config, Kind::Key].iter().all(|kind| fs::lstat(dir, kind.folder().as_bytes()).is_ok())
}

/// Whether `path` is, or lies in, one of the folders that a store has at its root.
pub(super) fn is_in_store(path: &Path) -> bool {
    let is_store =
        |root: &Path| fs::open(CWD, root.as_os_str().as_bytes(), OFlags::PATH).is_ok_and(|dir| holds_store(&dir));
    let is_part = |path: &Path| {
        path.file_name().is_some_and(|name| is_store_folder(name.as_bytes())) && path.parent().is_some_and(is_store)
    };
    path.canonicalize().is_ok_and(|path| path.ancestors().any(is_part))
}

/// A bind mount has its parent's device, and a subvolume is no mount.
pub(super) fn is_other_file_system(parent: &OwnedFd, dir: &OwnedFd) -> bool {
    let device = |dir| raw::fstat(dir).map(|stat| stat.st_dev).ok();
    let stat = raw::statx(dir, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
    device(parent) != device(dir) || stat.is_ok_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

impl Run<'_> {
    /// Whether nothing may be deleted in `dir`. If so, it warns. Without `parent`, it may be a mount point.
    pub(super) fn spares(&self, parent: Option<&OwnedFd>, dir: &OwnedFd, path: &[u8]) -> bool {
        let is_own = raw::fstat(dir).is_ok_and(|stat| self.own.contains(&fs::identity(&stat)));
        let cause = match () {
            () if is_own || holds_store(dir) => "it holds a store or the cache of strew",
            () if parent.is_some_and(|parent| is_other_file_system(parent, dir)) => "it is another file system",
            () => return false,
        };
        self.warn_of_sparing(path, cause);
        true
    }

    pub(super) fn warn_of_sparing(&self, path: &[u8], cause: &str) {
        let place = self.place_of(path);
        self.reader.repository.observer().warn(&format!("--delete spares {}: {cause}", place.display()));
    }
}
