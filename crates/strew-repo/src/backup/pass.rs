//! One pass over a source: hands files to the workers, and puts their results back in order.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};

use bstr::{BStr, BString, ByteSlice};

use super::BackupSummary;
use super::dedup::Dedup;
use super::file_cache::{Earlier, Next, Record};
use super::large::{self, LargeFile, Underway};
use super::owners::Owners;
use super::source::{Item, Items, SourceFile, Stamp};
use super::trees::TreeBuilder;
use super::vanished::Vanished;
use super::worker::{Contents, Reading, Worker};
use crate::format::tree::{Node, NodeKind};
use crate::pool::{Pending, Pool, draw_ahead};
use crate::{Error, Repository, fs};

const BATCH_FILES: usize = 1024;
const WALKED_AT_ONCE: usize = 512;
/// How often a file that changes is read before it is saved as it was last found.
const READINGS: usize = 3;
/// A file larger than this gets one reading less.
const COSTLY_BYTES: u64 = 64 << 20;

/// What comes next in the tree.
enum Step {
    Enter(Node),
    Leave,
    Leaf(Node),
    Unchanged(Node, Record),
    /// The next file of the batches.
    Small,
    Large(Box<(SourceFile, io::Result<LargeFile>)>),
}

pub(super) struct Pass<'a, 'p> {
    pub repository: &'a Repository,
    pub dedup: &'a Dedup<'a>,
    pub pool: &'p mut Pool<'a, Worker<'a>>,
    pub trees: TreeBuilder<'a>,
    pub earlier: Earlier<'a>,
    pub next: Next<'a>,
    pub vanished: Vanished,
    pub summary: &'p mut BackupSummary,
    pub dry_run: bool,
}

type Batch = Vec<(SourceFile, Reading)>;

#[derive(Default)]
struct Queue {
    steps: VecDeque<Step>,
    batch: Vec<SourceFile>,
    batch_bytes: u64,
    submitted: VecDeque<Pending<Result<Batch, Error>>>,
    results: std::vec::IntoIter<(SourceFile, Reading)>,
}

impl<'a> Pass<'a, '_> {
    /// The directory `/`, with all that it needs handed to the packer.
    pub fn run(mut self, items: Items<'_>) -> Result<Node, Error> {
        let threads = self.repository.environment().threads();
        // Each step, and each item that is drawn ahead, may hold a descriptor.
        let window = (fs::descriptor_limit() / 2).min(4 * BATCH_FILES * threads.max(1));
        let mut queue = Queue::default();
        draw_ahead(items, (window / 16).clamp(1, WALKED_AT_ONCE), threads > 1, |items| {
            for item in items {
                let step = self.begin(item, &mut queue)?;
                queue.steps.extend(step);
                self.settle(&mut queue, window)?;
            }
            Ok::<_, Error>(())
        })?;
        self.submit(&mut queue);
        self.settle(&mut queue, 0)?;
        self.note_unreachable(Vanished::settle);
        self.next.commit();
        self.trees.finish()
    }

    fn begin(&mut self, item: Item<'_>, queue: &mut Queue) -> Result<Option<Step>, Error> {
        Ok(Some(match item {
            Item::Enter(node) => Step::Enter(node),
            Item::Leave => Step::Leave,
            Item::Leaf(node) => Step::Leaf(node),
            Item::File(file) => self.begin_file(file, queue)?,
            Item::Stream(path, node, stream) => {
                let parts =
                    Underway::stream(self.repository, self.pool, stream)?.map_err(|error| Error::io(&path, error))?;
                let node = Node { kind: NodeKind::File(self.trees.content(&parts)?), ..node };
                self.count(path.as_bstr(), &node, true);
                Step::Leaf(node)
            }
            Item::Unreadable(path, error) => {
                self.problem(&path, &error);
                return Ok(None);
            }
            Item::Vanished(dir, path) => {
                self.note_unreachable(|vanished| vanished.add(dir, path));
                return Ok(None);
            }
        }))
    }

    fn begin_file(&mut self, file: SourceFile, queue: &mut Queue) -> Result<Step, Error> {
        if let Some(record) = self.earlier.take(&file.path)
            && record.stamp == file.stamp
            && record.parts.iter().filter_map(|part| part.chunk).all(|id| self.dedup.has(&id))
        {
            return Ok(Step::Unchanged(file.node, record));
        }
        let block_bytes = self.repository.context.sizes.block_bytes as u64;
        if file.stamp.bytes > block_bytes || file.is_device || file.may_have_holes {
            let large = LargeFile::start(self.repository, self.pool, &file)?;
            return Ok(Step::Large(Box::new((file, large))));
        }
        if queue.batch_bytes + file.stamp.bytes > block_bytes || queue.batch.len() >= BATCH_FILES {
            self.submit(queue);
        }
        queue.batch_bytes += file.stamp.bytes;
        queue.batch.push(file);
        Ok(Step::Small)
    }

    fn submit(&mut self, queue: &mut Queue) {
        let files = std::mem::take(&mut queue.batch);
        queue.batch_bytes = 0;
        if !files.is_empty() {
            queue.submitted.push_back(self.pool.submit(|worker| worker.batch(files)));
        }
    }

    /// Finishes the oldest steps until `keep` are left.
    fn settle(&mut self, queue: &mut Queue, keep: usize) -> Result<(), Error> {
        while let Some(step) = (queue.steps.len() > keep).then(|| queue.steps.pop_front()).flatten() {
            match step {
                Step::Enter(node) => self.trees.enter(node),
                Step::Leave => self.trees.leave()?,
                Step::Leaf(node) => self.trees.add(node)?,
                Step::Unchanged(node, record) => {
                    self.repository.observer().advance(0, record.stamp.bytes);
                    let Record { path, stamp, xattrs, parts } = record;
                    self.add_file(path, node, stamp, Contents { parts, xattrs, settled: true }, false)?;
                }
                Step::Small => {
                    let (file, reading) = self.next_small(queue)?;
                    self.end_file(file, large::steady(reading))?;
                }
                Step::Large(step) => {
                    let (mut file, large) = *step;
                    let outcome = finish(&mut file, large)?;
                    self.end_file(file, Some(outcome))?;
                }
            }
        }
        Ok(())
    }

    fn next_small(&mut self, queue: &mut Queue) -> Result<(SourceFile, Reading), Error> {
        loop {
            if let Some(result) = queue.results.next() {
                return Ok(result);
            }
            match queue.submitted.pop_front() {
                Some(batch) => queue.results = batch.wait()?.into_iter(),
                None => self.submit(queue),
            }
        }
    }

    /// Takes a file's first reading, which is `None` if it gave nothing usable, and reads again what changed.
    fn end_file(
        &mut self,
        mut file: SourceFile,
        mut outcome: Option<io::Result<(Contents, bool)>>,
    ) -> Result<(), Error> {
        for _ in 1..READINGS - usize::from(file.stamp.bytes > COSTLY_BYTES) {
            if matches!(outcome, None | Some(Ok((_, false)))) {
                let large = LargeFile::start(self.repository, self.pool, &file)?;
                outcome = Some(finish(&mut file, large)?);
            }
        }
        match outcome.expect("every file is read at least twice if it must be") {
            Ok((contents, steady)) => {
                if !steady {
                    self.problem(&file.path, &"it kept changing while it was read, or is not as long as it says, and is saved as it was found");
                }
                self.add_file(file.path, file.node, file.stamp, contents, true)?;
            }
            Err(error) if error.kind() == ErrorKind::NotFound && !file.named => {
                self.note_unreachable(|vanished| vanished.add(file.dir, file.path));
            }
            Err(error) => self.problem(&file.path, &error),
        }
        Ok(())
    }

    fn add_file(
        &mut self,
        path: BString,
        mut node: Node,
        stamp: Stamp,
        contents: Contents,
        was_read: bool,
    ) -> Result<(), Error> {
        let Contents { parts, xattrs, settled } = contents;
        node.kind = NodeKind::File(self.trees.content(&parts)?);
        node.metadata.xattrs.clone_from(&xattrs);
        self.count(path.as_bstr(), &node, was_read);
        if settled {
            self.next.push(Record { path, stamp, xattrs, parts });
        }
        self.trees.add(node)
    }

    fn count(&mut self, path: &BStr, node: &Node, was_read: bool) {
        self.repository.observer().advance(1, 0);
        self.summary.files += 1;
        self.summary.bytes = self.summary.bytes.saturating_add(node.bytes());
        if was_read {
            self.summary.read_files += 1;
            self.summary.read_bytes = self.summary.read_bytes.saturating_add(node.bytes());
            if self.dry_run {
                self.repository.observer().planned("read", path);
            }
        }
    }

    fn note_unreachable(&mut self, find: impl FnOnce(&mut Vanished) -> Vec<BString>) {
        for path in find(&mut self.vanished) {
            self.problem(
                &path,
                &"its folder lists it, but it is not found by that name; check the mount's character set",
            );
        }
    }

    fn problem(&mut self, path: &BString, cause: &dyn std::fmt::Display) {
        self.summary.problems += 1;
        self.repository.observer().problem(path.as_bstr(), &cause.to_string());
    }
}

/// Waits for a large file, and gives `file` the metadata that it had when it was opened.
fn finish(file: &mut SourceFile, large: io::Result<LargeFile>) -> Result<io::Result<(Contents, bool)>, Error> {
    let large = match large {
        Ok(large) => large,
        Err(error) => return Ok(Err(error)),
    };
    if Stamp::of(&large.stat) != file.stamp {
        file.stamp = Stamp::of(&large.stat);
        file.node.metadata = Owners::default().of(&large.stat);
    }
    large.finish()
}
