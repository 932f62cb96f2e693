//! One regular file on its way into the target. Wrong or partial bytes never take its name.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bstr::BString;
use parking_lot::Mutex;
use rustix::fs::{self as raw, AtFlags, Mode, OFlags};

use super::attributes::{Handle, is_as_saved, remove_other_xattrs};
use super::{Overwrite, Run, entries};
use crate::format::pack::room;
use crate::format::sha256;
use crate::format::tree::{Content, MAX_CHUNK_BYTES, Metadata};
use crate::fs;

/// The name under which an entry is made before it takes its own. A rerun finds and replaces it.
pub(super) fn temporary_name(name: &[u8]) -> Vec<u8> {
    format!(".strew-{}.part", hex::encode(&sha256(&[name])[..8])).into_bytes()
}

enum State {
    Unopened,
    Open(Arc<File>),
    /// It has its name, or was given up.
    Ended,
}

pub(super) struct TargetFile {
    pub dir: Arc<OwnedFd>,
    pub name: BString,
    /// In the snapshot.
    pub path: BString,
    pub content: Content,
    pub metadata: Metadata,
    pub linked: bool,
    /// Whether something has its name already.
    pub replaces: bool,
    /// Whether it is made under its own name.
    is_direct: bool,
    /// Writes that are planned and not done, and one more while planning goes on.
    unfinished: AtomicU64,
    state: Mutex<State>,
}

impl TargetFile {
    pub fn new(
        run: &Run<'_>,
        dir: Arc<OwnedFd>,
        path: BString,
        node: crate::Node,
        content: Content,
        replaces: bool,
    ) -> Self {
        // A file of one chunk is verified before it is made. A kill may leave it empty, which only a rerun that
        // overwrites would mend.
        let is_direct =
            !replaces && content.depth == 0 && content.parts.len() <= 1 && run.options.overwrite != Overwrite::Never;
        let (name, metadata, linked) = (node.name, node.metadata, node.link.is_some());
        Self {
            dir,
            name,
            path,
            content,
            metadata,
            linked,
            replaces,
            is_direct,
            unfinished: AtomicU64::new(1),
            state: State::Unopened.into(),
        }
    }

    fn working_name(&self) -> std::borrow::Cow<'_, [u8]> {
        match self.is_direct {
            true => self.name[..].into(),
            false => temporary_name(&self.name).into(),
        }
    }

    /// `None` once the file was given up.
    fn opened(&self) -> io::Result<Option<Arc<File>>> {
        let mut state = self.state.lock();
        if let State::Unopened = *state {
            let name = self.working_name();
            if *name != self.name[..] {
                let _ = raw::unlinkat(&self.dir, &*name, AtFlags::empty());
            }
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            *state = State::Open(File::from(raw::openat(&self.dir, &*name, flags, Mode::RUSR | Mode::WUSR)?).into());
        }
        Ok(if let State::Open(file) = &*state { Some(file.clone()) } else { None })
    }

    pub fn expect_write(&self) {
        self.unfinished.fetch_add(1, Ordering::Relaxed);
    }

    pub fn write(&self, run: &Run<'_>, offset: u64, bytes: &[u8]) {
        if let Err(error) = self.opened().and_then(|file| file.map_or(Ok(()), |file| file.write_all_at(bytes, offset)))
        {
            self.give_up(run, &error);
        }
        self.release(run);
    }

    /// Ends one write, or the planning. The last of them completes the file.
    pub fn release(&self, run: &Run<'_>) {
        if self.unfinished.fetch_sub(1, Ordering::AcqRel) == 1
            && let Err(error) = self.complete(run)
        {
            self.give_up(run, &error);
        }
    }

    fn complete(&self, run: &Run<'_>) -> io::Result<()> {
        let Some(file) = self.opened()? else { return Ok(()) };
        if self.content.depth > 0 || self.content.parts.last().is_some_and(|part| part.chunk.is_none()) {
            file.set_len(self.content.bytes())?;
        }
        run.note_attributes(&self.path, Handle::Open(file.as_fd()).apply(&self.metadata));
        // What it replaces may be the only copy. Network file systems report a failed write as late as on closing.
        if self.replaces {
            file.sync_data()?;
        }
        nix::unistd::close(file.try_clone()?)?;
        let name = self.working_name();
        if *name != self.name[..] {
            let _turn = run.renaming.lock();
            entries::rename(&self.dir, &name, &self.name, self.replaces)?;
        }
        *self.state.lock() = State::Ended;
        run.restored(self.content.bytes());
        Ok(())
    }

    pub fn give_up(&self, run: &Run<'_>, cause: &dyn std::fmt::Display) {
        match std::mem::replace(&mut *self.state.lock(), State::Ended) {
            State::Ended => return,
            State::Open(_) => drop(raw::unlinkat(&self.dir, &*self.working_name(), AtFlags::empty())),
            State::Unopened => {}
        }
        run.lose(&self.path, cause);
    }

    /// Whether the file that has the name is right already. If so, its metadata is put right too.
    pub fn is_in_place(&self, run: &Run<'_>) -> io::Result<bool> {
        let stat = fs::lstat(&self.dir, &self.name)?;
        if !fs::kind(&stat).is_file() || stat.st_size as u64 != self.content.bytes() {
            return Ok(false);
        }
        let existing = fs::open(&self.dir, &self.name, OFlags::NOFOLLOW)?;
        let stat = raw::fstat(&existing)?;
        let as_saved = is_as_saved(&existing, &stat, &self.metadata);
        // Its other names may lie outside the target, so it is not changed where it stands.
        if stat.st_nlink > 1 && !(as_saved && self.linked) {
            return Ok(false);
        }
        let trusted = run.options.overwrite == Overwrite::IfChanged && fs::mtime(&stat) == self.metadata.mtime;
        if !trusted && !self.has_content(run, File::from(existing.try_clone()?))? {
            return Ok(false);
        }
        if !as_saved && !run.options.dry_run {
            remove_other_xattrs(&existing, &self.metadata);
            run.note_attributes(&self.path, Handle::Open(existing.as_fd()).apply(&self.metadata));
        }
        Ok(true)
    }

    fn has_content(&self, run: &Run<'_>, mut file: File) -> io::Result<bool> {
        let (mut buffer, mut offset) = (Vec::new(), 0u64);
        for part in run.reader.parts(&self.content) {
            let part = part.map_err(io::Error::other)?;
            let end = offset.saturating_add(part.bytes);
            let same = match part.chunk {
                Some(id) if part.bytes <= MAX_CHUNK_BYTES as u64 => {
                    file.seek(SeekFrom::Start(offset))?;
                    let bytes = room(&mut buffer, part.bytes as usize);
                    file.read_exact(bytes)?;
                    run.reader.repository.keys.chunk_id(bytes) == id
                }
                Some(_) => false,
                None => raw::seek(&file, raw::SeekFrom::Data(offset))
                    .map_or_else(|error| error == rustix::io::Errno::NXIO, |data| data >= end),
            };
            if !same {
                return Ok(false);
            }
            offset = end;
        }
        Ok(true)
    }
}
