//! Restore: bring back all that can be, name the rest, and write nothing outside the target.

mod attributes;
mod entries;
mod file;
mod plan;
mod present;
mod spare;
mod transfer;

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use parking_lot::Mutex;
use rustix::fs::{CWD, OFlags};

use crate::format::tree::{components, is_within};
use crate::format::{half, sha256};
use crate::{Error, Patterns, Reader, Repository, Snapshot, fs};

/// What happens to a file that is already in the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overwrite {
    /// It is read, and replaced unless its content is right.
    #[default]
    Always,
    /// It is taken to be right if its size and time are.
    IfChanged,
    Never,
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// If there are any, only what they select is restored.
    pub includes: Patterns,
    pub excludes: Patterns,
    pub overwrite: Overwrite,
    /// Remove what the snapshot lacks from the folders that it saved.
    pub delete: bool,
    /// Let `delete` go ahead although the backup missed some files.
    pub allow_incomplete: bool,
    /// Use the owners' numbers, whatever their names mean on this machine.
    pub numeric_ids: bool,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RestoreSummary {
    /// Everything written but directories.
    pub files: u64,
    pub bytes: u64,
    /// Files that were left as they are.
    pub skipped: u64,
    pub deleted: u64,
    /// Paths that were not restored. The observer was told of each.
    pub problems: u64,
    /// Paths that did not get an owner, attribute or device that this user or file system does not allow.
    pub not_allowed: u64,
}

/// What the threads of one restore share.
struct Run<'a> {
    reader: &'a Reader<'a>,
    options: &'a RestoreOptions,
    /// The snapshot's sources, sorted.
    sources: &'a [BString],
    /// The folder of the snapshot that the target stands for.
    top: BString,
    target: &'a Path,
    made_target: bool,
    own: Vec<fs::Identity>,
    summary: Mutex<RestoreSummary>,
    lost: Mutex<HashSet<[u8; 16]>>,
    /// Held from looking for a name to taking it.
    renaming: Mutex<()>,
}

impl Run<'_> {
    /// Whether `path` is within a source, and not only on the way to one.
    fn is_saved(&self, path: &[u8]) -> bool {
        match self.sources {
            [only] => is_within(path, only),
            _ => fs::path(path).ancestors().any(|outer| self.is_source(outer.as_os_str().as_bytes())),
        }
    }

    fn is_source(&self, path: &[u8]) -> bool {
        self.sources.binary_search_by(|source| source[..].cmp(path)).is_ok()
    }

    /// `None` passes over `path`; `Some(false)` only looks below it. Absolute patterns may start at the top too.
    fn choose(&self, path: &[u8], is_directory: bool, parent_selected: bool) -> Option<bool> {
        let from_top = &path[self.top.strip_suffix(b"/").unwrap_or(&self.top).len()..];
        let verdict = |patterns: &Patterns| {
            patterns.verdict(path, is_directory).or_else(|| patterns.verdict(from_top, is_directory))
        };
        let RestoreOptions { includes, excludes, .. } = self.options;
        let selected = verdict(includes).unwrap_or(parent_selected);
        let leads_on = || is_directory && (includes.may_match_below(path) || includes.may_match_below(from_top));
        (verdict(excludes) != Some(true) && !self.is_excluded_in_target(path, is_directory) && (selected || leads_on()))
            .then_some(selected)
    }

    fn restored(&self, bytes: u64) {
        self.reader.repository.observer().advance(1, 0);
        let mut summary = self.summary.lock();
        summary.files += 1;
        summary.bytes = summary.bytes.saturating_add(bytes);
    }

    /// Where a path of the snapshot is in the target.
    fn place_of(&self, path: &[u8]) -> PathBuf {
        let mut place = self.target.to_owned();
        place.extend(components(&path[self.top.len()..]).map(fs::path));
        place
    }

    fn would(&self, action: &str, path: &[u8]) {
        self.reader.repository.observer().planned(action, self.place_of(path).as_os_str().as_bytes().as_bstr());
    }

    fn would_restore(&self, path: &[u8], bytes: u64) {
        self.would("restore", path);
        self.restored(bytes);
    }

    fn skipped(&self, bytes: u64) {
        self.reader.repository.observer().advance(1, bytes);
        self.summary.lock().skipped += 1;
    }

    fn lose(&self, path: &[u8], cause: &dyn std::fmt::Display) {
        self.summary.lock().problems += 1;
        self.lost.lock().insert(half(sha256(&[path])));
        self.reader.repository.observer().problem(path.as_bstr(), &cause.to_string());
    }

    fn is_lost(&self, path: &[u8]) -> bool {
        self.lost.lock().contains(&half(sha256(&[path])))
    }

    fn note_attributes(&self, path: &[u8], applied: io::Result<bool>) {
        match applied {
            Ok(true) => {}
            Ok(false) => self.summary.lock().not_allowed += 1,
            Err(error) => {
                self.summary.lock().problems += 1;
                self.reader
                    .repository
                    .observer()
                    .problem(path.as_bstr(), &format!("its metadata cannot be set: {error}"));
            }
        }
    }
}

impl Repository {
    /// Puts what is at `path` in the snapshot into `target`: a folder's contents, or else the one entry.
    pub fn restore(
        &self,
        snapshot: &Snapshot,
        path: &BStr,
        target: &Path,
        options: &RestoreOptions,
    ) -> Result<RestoreSummary, Error> {
        if snapshot.is_incomplete() {
            self.observer().warn("this snapshot is incomplete: its backup could not read every file");
        }
        let reader = self.reader()?;
        let (mut top, node) = reader.resolve(snapshot, path)?;
        if options.delete {
            spare::require_safe_deletion(&reader, snapshot, (&top, &node), target, options)?;
        }
        let whole = options.includes.is_empty()
            && options.excludes.is_empty()
            && snapshot.paths().iter().all(|source| is_within(source, &top));
        self.observer().phase("restoring", snapshot.files_and_bytes().map(|(_, bytes)| bytes).filter(|_| whole));
        if !node.is_directory() {
            let parent_bytes = (top.len() - node.name.len() - 1).max(1);
            top.truncate(parent_bytes);
        }
        let in_target = |error| Error::io(target.as_os_str().as_bytes(), error);
        let made_target = !target.exists();
        if !made_target && !target.is_dir() {
            return Err(Error::Invalid(format!(
                "the target {} is not a folder; give the folder to restore into, or use `strew dump`",
                target.display()
            )));
        }
        if !options.dry_run {
            std::fs::create_dir_all(target).map_err(in_target)?;
        }
        let dir = match fs::open(CWD, target.as_os_str().as_bytes(), OFlags::DIRECTORY) {
            Err(error) if options.dry_run && error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.map_err(in_target)?),
        };
        let own = fs::identities(&self.own_folders());
        if fs::identities(&[target.to_owned()]).iter().any(|identity| own.contains(identity)) {
            return Err(Error::Invalid(format!(
                "{} is one of this repository's stores, or its cache",
                target.display()
            )));
        }
        let (summary, lost, renaming) = Default::default();
        let run = Run {
            reader: &reader,
            options,
            sources: snapshot.paths(),
            top,
            target,
            made_target,
            own,
            summary,
            lost,
            renaming,
        };
        let is_changed = node.is_directory()
            && run.is_saved(&run.top)
            && options.includes.is_empty()
            && options.overwrite != Overwrite::Never;
        let dir =
            dir.map(|dir| if is_changed && !options.dry_run { entries::open_to_change(&dir, b".") } else { Ok(dir) });
        plan::Planner::restore(&run, dir.transpose().map_err(in_target)?, node);
        Ok(run.summary.into_inner())
    }
}
