//! Making and removing entries of the target's directories, without following any link.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;

use rustix::fs::{self as raw, AtFlags, FileType, Mode, OFlags, Stat, makedev};

use super::Run;
use super::attributes::Handle;
use super::file::temporary_name;
use crate::format::tree::{self, Node, NodeKind};
use crate::fs;
use crate::names::SortedNames;

const OWNER_ALL: u32 = 0o700;
pub(super) const NAME_TAKEN: &str = "another entry has taken its name; does the target ignore case?";

pub(super) fn existing(dir: &OwnedFd, name: &[u8]) -> io::Result<Option<Stat>> {
    match fs::lstat(dir, name) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Needs no leave to read the directory, and mounts it if it is mounted on demand.
fn hold(dir: &OwnedFd, name: &[u8]) -> io::Result<OwnedFd> {
    fs::open(dir, name, OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW)
}

/// Opens a directory that is there already, after giving its owner leave to change it.
pub(super) fn open_to_change(dir: &OwnedFd, name: &[u8]) -> io::Result<OwnedFd> {
    let held = hold(dir, name)?;
    let mode = raw::fstat(&held)?.st_mode;
    if mode & OWNER_ALL != OWNER_ALL {
        let _ = raw::chmod(fs::through(&held, b"."), Mode::from_raw_mode(mode & 0o7777 | OWNER_ALL));
    }
    fs::open_dir(&held, b".")
}

/// A new directory is its owner's alone until it is complete.
pub(super) fn make_directory(dir: &OwnedFd, name: &[u8]) -> io::Result<OwnedFd> {
    raw::mkdirat(dir, name, Mode::from_raw_mode(OWNER_ALL))?;
    fs::open_dir(dir, name)
}

/// Runs `make` on `name`; if something has that name, on a temporary one that then replaces it.
pub(super) fn put_in_place(
    dir: &OwnedFd,
    name: &[u8],
    replaces: bool,
    make: impl FnOnce(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    if !replaces {
        return make(name);
    }
    let temporary = temporary_name(name);
    let remove = || _ = raw::unlinkat(dir, &temporary[..], AtFlags::empty());
    remove();
    let made = make(&temporary).and_then(|()| Ok(raw::renameat(dir, &temporary[..], dir, name)?));
    // Renaming one hard link onto another leaves both.
    remove();
    made
}

/// Renames an entry. Unless it `replaces` one, a name that was taken meanwhile, or in another case, is an error.
pub(super) fn rename(dir: &OwnedFd, from: &[u8], to: &[u8], replaces: bool) -> io::Result<()> {
    if !replaces && existing(dir, to)?.is_some() {
        return Err(io::Error::other(NAME_TAKEN));
    }
    Ok(raw::renameat(dir, from, dir, to)?)
}

/// Makes a symbolic link, a FIFO or a device.
pub(super) fn make_special(run: &Run<'_>, dir: &OwnedFd, path: &[u8], node: &Node, replaces: bool) -> io::Result<()> {
    put_in_place(dir, &node.name, replaces, |name| {
        let special = |kind, device| {
            raw::mknodat(dir, name, kind, Mode::RUSR | Mode::WUSR, device).map(|()| Handle::Special(dir, name))
        };
        let handle = match node.kind {
            NodeKind::Symlink(ref target) => {
                raw::symlinkat(&target[..], dir, name).map(|()| Handle::Symlink(dir, name))
            }
            NodeKind::CharDevice { major, minor } => special(FileType::CharacterDevice, makedev(major, minor)),
            NodeKind::BlockDevice { major, minor } => special(FileType::BlockDevice, makedev(major, minor)),
            _ => special(FileType::Fifo, 0),
        };
        run.note_attributes(path, handle?.apply(&node.metadata));
        Ok(())
    })
}

/// Removes an entry and what is below it, but for what the patterns or [`Run::spares`] spare.
///
/// Returns whether it is gone.
pub(super) fn remove(run: &Run<'_>, dir: &OwnedFd, name: &[u8], path: &[u8], selected: bool) -> io::Result<bool> {
    let Some(stat) = existing(dir, name)? else { return Ok(true) };
    let is_directory = fs::kind(&stat).is_dir();
    let Some(selected) = run.choose(path, is_directory, selected) else { return Ok(false) };
    if is_directory && run.spares(Some(dir), &hold(dir, name)?, path) {
        return Ok(false);
    }
    let mut doomed = selected;
    if is_directory {
        let inner = if run.options.dry_run { fs::open_dir(dir, name) } else { open_to_change(dir, name) }?;
        let mut names = SortedNames::read(&inner, |_, _| {})?;
        while let Some(child) = names.pop()? {
            doomed &= remove(run, &inner, &child, &tree::join(path, &child), selected)?;
        }
    }
    if doomed {
        match run.options.dry_run {
            true => run.would("delete", path),
            false => raw::unlinkat(dir, name, if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() })?,
        }
        run.summary.lock().deleted += 1;
    }
    Ok(doomed)
}
