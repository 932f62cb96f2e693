//! Walking the snapshot and the target side by side, in waves of bounded size.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use rustix::fs::{self as raw, AtFlags, OFlags};

use super::attributes::{Handle, Owners, remove_other_xattrs};
use super::entries::{self, existing};
use super::file::TargetFile;
use super::present::{Meeting, Present};
use super::spare::is_other_file_system;
use super::transfer::Transfer;
use super::{Overwrite, Run};
use crate::browse::Entries;
use crate::format::tree::{self, Content, Metadata, Node, NodeKind};
use crate::fs;

/// The backup followed that link, so no snapshot has it.
const LINK_AT_SOURCE: &str = "the target has a link there; give SNAPSHOT:PATH, and where the link leads as --target";
const WAVE_FILES: usize = 1 << 16;

/// A directory of the target.
#[derive(Clone)]
enum Place {
    /// Not yet looked for: nothing in it has been selected.
    Unvisited,
    Open {
        dir: Arc<OwnedFd>,
        is_new: bool,
    },
    /// It is not there in a dry run.
    Imagined,
    /// It cannot be made, or must be left as it is.
    Barred,
}

type Listing<'a> = Box<dyn Iterator<Item = <Entries<'a> as Iterator>::Item> + 'a>;

/// A directory of the snapshot that is being restored.
struct Frame<'a> {
    name: BString,
    path_bytes: usize,
    /// `None` leaves the directory's metadata as it is.
    metadata: Option<Metadata>,
    entries: Listing<'a>,
    place: Place,
    selected: bool,
    /// For a directory that was there already.
    present: Option<Present>,
    /// Whether `--delete` applies to its entries.
    deletes: bool,
    /// It has no entries, as a mount point that the backup did not enter.
    is_hollow: bool,
}

impl<'a> Frame<'a> {
    fn new(name: BString, path_bytes: usize, entries: Listing<'a>, selected: bool) -> Self {
        let (metadata, present, deletes, is_hollow) = Default::default();
        Self { name, path_bytes, metadata, entries, place: Place::Unvisited, selected, present, deletes, is_hollow }
    }
}

/// A further name of a file that is already planned.
struct Link {
    dir: Arc<OwnedFd>,
    name: BString,
    path: BString,
    first: BString,
    replaces: bool,
}

pub(super) struct Planner<'a> {
    run: &'a Run<'a>,
    root: Option<Arc<OwnedFd>>,
    stack: Vec<Frame<'a>>,
    /// The innermost directory, in the snapshot.
    path: BString,
    owners: Owners,
    first_names: HashMap<[u8; 16], BString>,
    transfer: Transfer<'a>,
    files: Vec<Arc<TargetFile>>,
    links: Vec<Link>,
    /// Directories that were left, children first. They get their metadata when the wave is done.
    left: Vec<(Arc<OwnedFd>, BString, Metadata)>,
    /// About how many descriptors the wave holds or will open.
    descriptors: usize,
}

impl<'a> Planner<'a> {
    /// Restores `node` into `target`, which is `None` if a dry run finds none.
    pub fn restore(run: &'a Run<'a>, target: Option<OwnedFd>, node: Node) {
        let root = target.map(Arc::new);
        let (path, transfer) = (run.top.clone(), Transfer::new(run));
        let (stack, files, links, left) = Default::default();
        let mut planner = Self {
            run,
            root,
            stack,
            path,
            owners: Owners::default(),
            first_names: HashMap::new(),
            transfer,
            files,
            links,
            left,
            descriptors: 0,
        };
        let place = planner.root.clone().map_or(Place::Imagined, |dir| Place::Open { dir, is_new: false });
        let selected = run.options.includes.is_empty();
        if node.is_directory() {
            planner.push(node, selected);
            planner.settle(0, place);
        } else {
            let frame = Frame::new(BString::default(), planner.path.len(), Box::new([Ok(node)].into_iter()), selected);
            planner.stack.push(frame);
            planner.stack[0].deletes =
                run.options.delete && planner.root.as_ref().is_some_and(|dir| !run.spares(None, dir, &run.top));
            planner.stack[0].place = place;
        }
        let max_descriptors = fs::descriptor_limit() / 2;
        while !planner.stack.is_empty() {
            planner.step();
            if planner.files.len() + planner.links.len() >= WAVE_FILES || planner.descriptors >= max_descriptors {
                planner.run_wave();
            }
        }
        planner.run_wave();
    }

    fn push(&mut self, mut node: Node, selected: bool) {
        let (entries, is_hollow) =
            (Box::new(self.run.reader.entries(&node)), node.kind == NodeKind::Directory(Content::EMPTY));
        self.localize(&mut node);
        self.stack.push(Frame {
            is_hollow,
            metadata: Some(node.metadata),
            ..Frame::new(node.name, self.path.len(), entries, selected)
        });
    }

    fn localize(&mut self, node: &mut Node) {
        if !self.run.options.numeric_ids {
            self.owners.localize(&mut node.metadata);
        }
    }

    fn step(&mut self) {
        let level = self.stack.len() - 1;
        let node = match self.stack[level].entries.next() {
            None => return self.leave(),
            Some(Ok(node)) => node,
            Some(Err(error)) => {
                // Without the whole listing, nothing is known to be surplus.
                self.stack[level].present = None;
                return self.run.lose(&self.path, &format_args!("some of its entries are lost: {error}"));
            }
        };
        let path = tree::join(&self.path, &node.name);
        let choice = self.run.choose(&path, node.is_directory(), self.stack[level].selected);
        if let Frame { place: Place::Open { dir, .. }, present: Some(present), deletes, .. } = &mut self.stack[level] {
            match present.meet(dir, &node.name) {
                Meeting::Clash if choice.is_some() => return self.run.lose(&path, &entries::NAME_TAKEN),
                // Its other spelling would look surplus.
                Meeting::Alias if *deletes => {
                    self.run.warn_of_sparing(&self.path, "the target spells a name in it otherwise");
                    *deletes = false;
                }
                _ => {}
            }
        }
        match choice {
            Some(selected) if node.is_directory() => {
                self.path = path;
                self.push(node, selected);
                if (selected || self.run.options.delete && self.exists()) && matches!(self.place(), Place::Barred) {
                    self.stack[level + 1].entries = Box::new(std::iter::empty());
                }
            }
            Some(true) => {
                if let Err(error) = self.leaf(node, &path) {
                    self.run.lose(&path, &error);
                }
            }
            _ => {}
        }
    }

    /// Whether the innermost directory is in the target already.
    fn exists(&self) -> bool {
        let [.., Frame { place: Place::Open { dir, .. }, .. }, inner] = &self.stack[..] else { return false };
        fs::lstat(dir, &inner.name).is_ok_and(|stat| fs::kind(&stat).is_dir())
    }

    /// The innermost directory's place, after making it and those that lead to it.
    fn place(&mut self) -> Place {
        let first = self.stack.iter().rposition(|frame| !matches!(frame.place, Place::Unvisited)).unwrap_or(0);
        for level in first + 1..self.stack.len() {
            let Frame { name, path_bytes, .. } = &self.stack[level];
            let path = &self.path[..*path_bytes];
            let place = match self.stack[level - 1].place.clone() {
                Place::Open { dir, is_new } => self.open(&dir, is_new, name, path).unwrap_or_else(|error| {
                    self.run.lose(path, &error);
                    Place::Barred
                }),
                other => other,
            };
            self.settle(level, place);
        }
        self.stack[self.stack.len() - 1].place.clone()
    }

    fn open(&self, parent: &OwnedFd, parent_is_new: bool, name: &[u8], path: &[u8]) -> io::Result<Place> {
        let options = self.run.options;
        let found = if parent_is_new { None } else { existing(parent, name)? };
        let dir = match found {
            Some(stat)
                if fs::kind(&stat).is_dir()
                    && (options.dry_run || !self.run.is_saved(path) || options.overwrite == Overwrite::Never) =>
            {
                fs::open_dir(parent, name)?
            }
            Some(stat) if fs::kind(&stat).is_dir() => entries::open_to_change(parent, name)?,
            Some(_) if options.overwrite == Overwrite::Never => {
                return Err(io::Error::other("something else has this folder's name"));
            }
            Some(stat) if fs::kind(&stat).is_symlink() && self.run.is_source(path) => {
                return Err(io::Error::other(LINK_AT_SOURCE));
            }
            Some(_) if !self.run.is_saved(path) => {
                return Err(io::Error::other("the target has a link or a file where this folder must be"));
            }
            _ if options.dry_run => return Ok(Place::Imagined),
            _ => {
                found.map_or(Ok(()), |_| raw::unlinkat(parent, name, AtFlags::empty()))?;
                let dir = entries::make_directory(parent, name)?;
                if !parent_is_new {
                    // What it inherits, all that is made in it would inherit in turn.
                    remove_other_xattrs(&dir, &Metadata::default());
                }
                return Ok(Place::Open { dir: dir.into(), is_new: true });
            }
        };
        Ok(Place::Open { dir: dir.into(), is_new: false })
    }

    /// Gives a frame its place, and prepares a directory that was already there.
    fn settle(&mut self, level: usize, place: Place) {
        let (run, (outer, [frame, ..])) = (self.run, self.stack.split_at_mut(level)) else { return };
        if let Place::Open { dir, is_new: false } = &place {
            let path = &self.path[..frame.path_bytes];
            let saved = run.is_saved(path);
            let is_mount = |parent: &Frame<'_>| matches!(&parent.place, Place::Open { dir: parent, .. } if is_other_file_system(parent, dir));
            // A folder that only leads to a source, or that the backup did not enter, is not the snapshot's to change.
            let is_ours = saved
                && !(frame.is_hollow && outer.last().is_some_and(is_mount))
                && frame.selected
                && !run.options.dry_run
                && (run.options.overwrite != Overwrite::Never || (level == 0 && run.made_target));
            frame.metadata.take_if(|_| !is_ours);
            if frame.metadata.is_some() {
                remove_other_xattrs(dir, &Metadata::default());
            }
            // A source, like the target, was asked for wherever it lies.
            let parent = outer.last().filter(|_| !run.is_source(path));
            frame.deletes = saved
                && run.options.delete
                && match parent {
                    Some(Frame { deletes, place: Place::Open { dir: parent, .. }, .. }) => {
                        *deletes && !run.spares(Some(parent), dir, path)
                    }
                    _ => !run.spares(None, dir, path),
                };
            frame.present = Present::read(dir, frame.deletes);
        }
        frame.place = place;
        self.descriptors += 1;
    }

    /// For `--delete`: removes what the innermost directory has and the snapshot lacks.
    fn delete_surplus(&mut self) {
        let Some(Frame { place: Place::Open { dir, .. }, present, selected, deletes: true, .. }) =
            self.stack.last_mut()
        else {
            return;
        };
        for name in present.take().into_iter().flat_map(Present::surplus) {
            let path = tree::join(&self.path, &name);
            if let Err(error) = entries::remove(self.run, dir, &name, &path, *selected) {
                self.run.lose(&path, &format_args!("it cannot be deleted: {error}"));
            }
        }
    }

    fn leave(&mut self) {
        self.delete_surplus();
        if let Some(Frame { place: Place::Open { dir, .. }, metadata: Some(metadata), .. }) = self.stack.pop() {
            self.left.push((dir, self.path.clone(), metadata));
        }
        self.path.truncate(self.stack.last().map_or(0, |parent| parent.path_bytes));
    }

    fn leaf(&mut self, mut node: Node, path: &BString) -> io::Result<()> {
        let run = self.run;
        let (dir, found) = match self.place() {
            Place::Open { dir, is_new: true } => (dir, None),
            Place::Open { dir, .. } => (dir.clone(), existing(&dir, &node.name)?),
            Place::Imagined => {
                run.would_restore(path, node.bytes());
                return Ok(());
            }
            _ => return Ok(()),
        };
        if found.is_some() && run.options.overwrite == Overwrite::Never {
            run.skipped(node.bytes());
            return Ok(());
        }
        let is_link = found.is_some_and(|stat| fs::kind(&stat).is_symlink());
        if is_link && run.is_source(path) && !matches!(node.kind, NodeKind::Symlink(_)) {
            return Err(io::Error::other(LINK_AT_SOURCE));
        }
        if found.is_some_and(|stat| fs::kind(&stat).is_dir()) {
            let gone = self.stack[self.stack.len() - 1].deletes && entries::remove(run, &dir, &node.name, path, true)?;
            if !gone && !run.options.dry_run && raw::unlinkat(&dir, &node.name[..], AtFlags::REMOVEDIR).is_err() {
                return Err(io::Error::other("a folder that is not empty has its name; --delete replaces it"));
            }
        }
        self.localize(&mut node);
        let replaces = found.is_some();
        if let Some(first) = node
            .link_key()
            .map(|key| self.first_names.entry(key).or_insert_with(|| path.clone()))
            .filter(|first| *first != path)
        {
            self.links.push(Link { dir, name: node.name, path: path.clone(), first: first.clone(), replaces });
        } else if let NodeKind::File(content) = &mut node.kind {
            let content = std::mem::replace(content, Content::EMPTY);
            self.descriptors += usize::from(content.parts.len() > 1 || content.depth > 0);
            self.files.push(TargetFile::new(run, dir, path.clone(), node, content, replaces).into());
        } else if run.options.dry_run {
            run.would_restore(path, 0);
        } else {
            match entries::make_special(run, &dir, path, &node, replaces) {
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied
                        && matches!(node.kind, NodeKind::CharDevice { .. } | NodeKind::BlockDevice { .. }) =>
                {
                    run.note_attributes(path, Ok(false))
                }
                made => made.map(|()| run.restored(0))?,
            }
        }
        Ok(())
    }

    fn run_wave(&mut self) {
        let (run, environment) = (self.run, self.run.reader.repository.environment());
        let files = std::mem::take(&mut self.files);
        let width = if files.iter().any(|file| file.replaces) { environment.threads() } else { 1 };
        let in_place = environment.map(width, &files, |file| file.replaces && file.is_in_place(run).unwrap_or(false));
        for (file, in_place) in files.into_iter().zip(in_place) {
            match (in_place, run.options.dry_run) {
                (true, _) => run.skipped(file.content.bytes()),
                (false, true) => run.would_restore(&file.path, file.content.bytes()),
                (false, false) => self.transfer.add(file),
            }
        }
        self.transfer.flush();
        for link in std::mem::take(&mut self.links) {
            if let Err(error) = self.link(&link) {
                run.lose(&link.path, &format_args!("it cannot be linked to {}: {error}", link.first));
            }
        }
        for (dir, path, metadata) in self.left.drain(..) {
            let applied = Handle::Open(dir.as_fd()).apply(&metadata);
            if run.is_saved(&path) {
                run.note_attributes(&path, applied);
            }
        }
        self.descriptors = 0;
    }

    fn link(&self, Link { dir, name, path, first, replaces }: &Link) -> io::Result<()> {
        if self.run.options.dry_run {
            self.run.would_restore(path, 0);
            return Ok(());
        }
        if self.run.is_lost(first) {
            return Err(io::Error::other("that was not restored"));
        }
        let mut names: Vec<_> = tree::components(&first[self.run.top.len()..]).collect();
        let first_name = names.pop().unwrap_or_default();
        let descend = |from: Arc<OwnedFd>, name: &&[u8]| {
            fs::open(from, name, OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW).map(Arc::new)
        };
        let from = names.iter().try_fold(self.root.clone().ok_or(ErrorKind::NotFound)?, descend)?;
        entries::put_in_place(dir, name.as_bytes(), *replaces, |name| {
            Ok(raw::linkat(&from, first_name, dir, name, AtFlags::empty())?)
        })?;
        self.run.restored(0);
        Ok(())
    }
}
