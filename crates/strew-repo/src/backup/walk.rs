//! The files of this machine as a source.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bstr::BString;
use ignore::gitignore::Gitignore;
use rustix::fs::{AtFlags, CWD, FileType, OFlags, Stat, major, minor};

use super::exclude::{Excludes, IGNORE_FILE, read_ignore_file};
use super::fitness::holds_regular_file;
use super::owners::Owners;
use super::roots::{Roots, respell};
use super::scouts::{self, Bounds, Scouts};
use super::source::{Item, Items, Source, SourceFile, Stamp, blank};
use crate::format::records::is_store_folder;
use crate::format::tree::{self, Node, NodeKind};
use crate::format::{half, sha256};
use crate::names::SortedNames;
use crate::{Error, Repository, fs, patterns};

/// How many of a directory's subdirectories are remembered for the scouts.
const MAX_SCOUTED: usize = 1 << 12;

pub(super) struct FileTree<'a> {
    paths: Vec<BString>,
    roots: Roots,
    excludes: &'a Excludes,
}

impl<'a> FileTree<'a> {
    pub fn new(sources: &[PathBuf], excludes: &'a Excludes) -> Result<Self, Error> {
        let paths = respell(sources)?;
        Ok(Self { roots: Roots::of(&paths), paths, excludes })
    }
}

impl Source for FileTree<'_> {
    fn paths(&self) -> Vec<BString> {
        self.paths.clone()
    }

    fn holds_files(&self) -> bool {
        self.paths.iter().any(|path| holds_regular_file(fs::path(path)))
    }

    fn items<'s>(&'s mut self, repository: &'s Repository) -> Result<Items<'s>, Error> {
        let (shared, own) = repository.folders_to_skip();
        let mut walker = Walker {
            repository,
            excludes: self.excludes,
            own: fs::identities(&own),
            shared: fs::identities(&shared),
            stack: Vec::new(),
            owners: Owners::default(),
            links: HashMap::new(),
            scouts: Scouts::new(
                repository.environment().threads() > 1,
                Bounds { excludes: self.excludes.clone(), own: fs::identities(&own) },
            ),
        };
        let top = rustix::fs::stat("/").map_err(io::Error::from).and_then(|stat| {
            walker.enter(fs::open_dir(CWD, b"/")?, b"", "/".into(), &stat, Some(&self.roots), self.roots.named)
        });
        Ok(Box::new([top.map_err(|error| Error::io("/", error))?].into_iter().chain(walker)))
    }
}

/// A directory that is being walked.
struct Frame<'s> {
    dir: Arc<OwnedFd>,
    path_bytes: usize,
    names: SortedNames,
    /// Subdirectories that no scout was given, the next one last.
    unscouted: Vec<Vec<u8>>,
    roots: Option<&'s Roots>,
    /// Whether it is within a source, and not only on the way to one.
    inside: bool,
    identity: fs::Identity,
    ignore: Option<Gitignore>,
    /// Only the innermost frame's is kept whole, so that depth costs no square.
    path: BString,
}

struct Walker<'s> {
    repository: &'s Repository,
    excludes: &'s Excludes,
    own: Vec<fs::Identity>,
    /// Stores that also hold other files, which are saved.
    shared: Vec<fs::Identity>,
    stack: Vec<Frame<'s>>,
    owners: Owners,
    /// For each file with names still to come: its key, and how many.
    links: HashMap<fs::Identity, ([u8; 16], u64)>,
    scouts: Scouts,
}

impl<'s> Iterator for Walker<'s> {
    type Item = Item<'s>;

    fn next(&mut self) -> Option<Item<'s>> {
        loop {
            let frame = self.stack.last_mut()?;
            let name = match frame.names.pop() {
                Ok(Some(name)) => name,
                Err(error) => return Some(Item::Unreadable(frame.path.clone(), error)),
                Ok(None) => {
                    let left = self.stack.pop()?;
                    if let Some(parent) = self.stack.last_mut() {
                        parent.path = left.path[..parent.path_bytes].into();
                        self.scout(1);
                    }
                    return Some(Item::Leave);
                }
            };
            let (dir, path, inside) = (frame.dir.clone(), tree::join(&frame.path, &name), frame.inside);
            let roots = frame.roots.and_then(|roots| roots.children.get(&name));
            match self.visit(dir.clone(), &name, &path, roots, inside) {
                Ok(Some(item)) => return Some(item),
                Ok(None) => {}
                Err(error) if error.kind() == ErrorKind::NotFound && roots.is_none() => {
                    if ![false, true].iter().all(|is_directory| self.is_excluded_by_name(&path, *is_directory)) {
                        return Some(Item::Vanished(dir, path));
                    }
                }
                Err(error) => return Some(Item::Unreadable(path, error)),
            }
        }
    }
}

impl<'s> Walker<'s> {
    fn is_excluded_by_name(&self, path: &[u8], is_directory: bool) -> bool {
        let mut files = self.stack.iter().rev().filter_map(|frame| frame.ignore.as_ref());
        let by_file = || files.find_map(|ignore| patterns::verdict(ignore, path, is_directory));
        self.excludes.patterns.verdict(path, is_directory).or_else(by_file).unwrap_or(false)
    }

    fn is_excluded(&self, path: &[u8], stat: &Stat) -> bool {
        let too_large =
            fs::kind(stat).is_file() && self.excludes.larger_than_bytes.is_some_and(|most| stat.st_size as u64 > most);
        too_large || self.is_excluded_by_name(path, fs::kind(stat).is_dir())
    }

    /// Offers the scouts the next `count` subdirectories of the innermost directory.
    fn scout(&mut self, count: usize) {
        let Some(frame) = self.stack.last_mut() else { return };
        let names = frame.unscouted.split_off(frame.unscouted.len().saturating_sub(count));
        let frame = &self.stack[self.stack.len() - 1];
        for name in names.into_iter().rev() {
            if self.scouts.are_wanted() && !self.is_excluded_by_name(&tree::join(&frame.path, &name), true) {
                self.scouts.send(&frame.dir, frame.identity.0, name);
            }
        }
    }

    fn visit(
        &mut self,
        dir: Arc<OwnedFd>,
        name: &[u8],
        path: &BString,
        roots: Option<&'s Roots>,
        inside: bool,
    ) -> io::Result<Option<Item<'s>>> {
        let named = roots.is_some_and(|roots| roots.named);
        let followed = roots.and_then(|_| rustix::fs::statat(&dir, name, AtFlags::empty()).ok());
        let stat = followed.map_or_else(|| fs::lstat(&dir, name), Ok)?;
        let in_store = self.stack.last().is_some_and(|parent| self.shared.contains(&parent.identity));
        let own = self.own.contains(&fs::identity(&stat)) || (in_store && is_store_folder(name));
        let wanted = !own && (named || (inside && !self.is_excluded(path, &stat)));
        if !wanted && roots.is_none() {
            return Ok(None);
        }
        let kind = match fs::kind(&stat) {
            FileType::Directory => {
                let device =
                    self.stack.last().map(|parent| parent.identity.0).filter(|_| self.excludes.one_file_system);
                let is_inside = |stat: &Stat| wanted && (named || device.is_none_or(|device| device == stat.st_dev));
                let inside = is_inside(&stat);
                // Passing through a folder needs no leave to read it.
                let flags = if inside { OFlags::empty() } else { OFlags::PATH } | OFlags::DIRECTORY;
                let opened = fs::open(&dir, name, if followed.is_some() { flags } else { flags | OFlags::NOFOLLOW })?;
                // Opening may have mounted something here.
                let stat = rustix::fs::fstat(&opened)?;
                let inside = inside && is_inside(&stat);
                return self.enter(opened, name, path.clone(), &stat, roots, inside).map(Some);
            }
            kind if kind.is_file() || (named && kind.is_block_device()) => {
                let node = Node { link: self.link(path, &stat), ..blank(name, NodeKind::File, self.owners.of(&stat)) };
                let (path, stamp, is_device) = (path.clone(), Stamp::of(&stat), kind.is_block_device());
                return Ok(Some(Item::File(SourceFile {
                    dir,
                    path,
                    node,
                    stamp,
                    named,
                    is_device,
                    may_have_holes: super::large::may_have_holes(&stat),
                })));
            }
            FileType::Symlink => NodeKind::Symlink(rustix::fs::readlinkat(&dir, name, Vec::new())?.into_bytes().into()),
            FileType::Fifo => NodeKind::Fifo,
            FileType::CharacterDevice => {
                NodeKind::CharDevice { major: major(stat.st_rdev), minor: minor(stat.st_rdev) }
            }
            FileType::BlockDevice => NodeKind::BlockDevice { major: major(stat.st_rdev), minor: minor(stat.st_rdev) },
            // A socket means nothing without the process that listens on it.
            _ => return Ok(None),
        };
        let mut metadata = self.owners.of(&stat);
        // The first way needs /proc, and the second a path that is short and was not renamed.
        metadata.xattrs = fs::xattrs_at(&fs::through(&dir, name)).or_else(|_| fs::xattrs_at(fs::path(path)))?;
        Ok(Some(Item::Leaf(Node { name: name.into(), kind, metadata, link: self.link(path, &stat) })))
    }

    fn enter(
        &mut self,
        dir: OwnedFd,
        name: &[u8],
        path: BString,
        stat: &Stat,
        roots: Option<&'s Roots>,
        inside: bool,
    ) -> io::Result<Item<'s>> {
        let mut metadata = self.owners.of(stat);
        let tag = (inside && !roots.is_some_and(|roots| roots.named)).then(|| self.excludes.tag_in(&dir)).flatten();
        let (mut has_rules, mut unscouted) = (false, Vec::new());
        let mut names = if inside && tag.is_none() {
            let (start, mut count) = (Instant::now(), 0_u32);
            let names = SortedNames::read(&dir, |name, kind| {
                (has_rules, count) = (has_rules || name == IGNORE_FILE, count.saturating_add(1));
                unscouted.extend((kind.is_dir() && unscouted.len() < MAX_SCOUTED).then(|| name.to_vec()));
            })?;
            self.scouts.note_listing(count, start.elapsed());
            unscouted.sort_unstable_by(|one, other| other.cmp(one));
            names
        } else {
            SortedNames::sort(tag.into_iter().map(Ok), usize::MAX)?
        };
        // A folder may hide a name that leads to a source, as ZFS hides `.zfs`.
        if let Some(roots) = roots {
            names.merge(roots.children.keys().cloned().collect())?;
        }
        if inside {
            metadata.xattrs = fs::xattrs(&dir)?;
        }
        let unusable = |error: &io::Error| {
            let file = tree::join(&path, IGNORE_FILE);
            self.repository.observer().warn(&format!("{file} is not used, so nothing is left out for it: {error}"));
        };
        let ignore = has_rules.then(|| read_ignore_file(&dir, &path).inspect_err(unusable).ok()).flatten();
        if let Some(parent) = self.stack.last_mut() {
            parent.path = BString::default();
        }
        self.stack.push(Frame {
            dir: dir.into(),
            path_bytes: path.len(),
            names,
            unscouted,
            roots,
            inside,
            identity: fs::identity(stat),
            ignore,
            path,
        });
        self.scout(scouts::AHEAD);
        Ok(Item::Enter(blank(name, NodeKind::Directory, metadata)))
    }

    /// The key that a file's hard links share: a digest of its first path, as inode numbers stay out of trees.
    fn link(&mut self, path: &[u8], stat: &Stat) -> Option<[u8; 16]> {
        let names = Some(stat.st_nlink).filter(|names| *names > 1)?;
        let (key, left) =
            self.links.entry(fs::identity(stat)).or_insert_with(|| (half(sha256(&[path])), u64::from(names as u32)));
        let key = *key;
        *left -= 1;
        if *left == 0 {
            self.links.remove(&fs::identity(stat));
        }
        Some(key)
    }
}
