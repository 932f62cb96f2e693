//! The names that a directory of the target had, as the snapshot's names come to meet them.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::os::fd::OwnedFd;

use bstr::ByteSlice;

use crate::fs;
use crate::names::SortedNames;

pub(super) struct Present {
    unmet: SortedNames,
    /// The snapshot's names with capitals, which sort before their other spellings, by a hash of their lower case.
    /// True for one that is not listed and yet finds an entry, as happens where case is ignored.
    spellings: HashMap<u64, bool>,
}

impl Present {
    pub fn read(dir: &OwnedFd) -> Option<Self> {
        Some(Self { unmet: SortedNames::read(dir, |_, _| {}).ok()?, spellings: HashMap::new() })
    }

    /// The next name before `name`, or before the end, that the snapshot has in no spelling.
    pub fn surplus_before(&mut self, name: Option<&[u8]>) -> Option<Vec<u8>> {
        while self.unmet.peek().is_some_and(|next| name.is_none_or(|name| next < name)) {
            let next = self.unmet.pop().ok()??;
            if self.spellings.get(&self.spellings.hasher().hash_one(next.to_lowercase())) != Some(&true) {
                return Some(next);
            }
        }
        None
    }

    /// Follows the last surplus before `name`. False if `name` and an earlier one are the same entry.
    pub fn meet(&mut self, dir: &OwnedFd, name: &[u8]) -> bool {
        let is_listed = self.unmet.peek() == Some(name) && self.unmet.pop().is_ok();
        let lower = name.to_lowercase();
        let key = self.spellings.hasher().hash_one(&lower);
        let is_alias = || !is_listed && fs::lstat(dir, name).is_ok();
        match self.spellings.get(&key) {
            Some(&was_alias) => !was_alias && !is_alias(),
            None => {
                self.spellings.extend((lower != name).then(|| (key, is_alias())));
                true
            }
        }
    }
}
