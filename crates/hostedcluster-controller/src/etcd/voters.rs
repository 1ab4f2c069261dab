//! Reads which members raft counts as voters, from a snapshot of etcd's database as it streams by.
//!
//! No call of etcd's tells that. Before 3.5.31 and 3.6.12, updating a learner makes the member list
//! and the member's own status call it a voter, and its `is_learner` metric is lost in a restart.
//! But etcd stores raft's configuration, under `confState` in the bucket `meta`.
//!
//! The database is a bbolt file. Its free pages hold outdated copies of that key, so the one that
//! counts is found from the file's root.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BytesMut};
use serde::Deserialize;

const MAGIC: u64 = 0xED0C_DAED;
/// The size of a page's header, of each of its elements, and of a bucket's header.
const HEADER: usize = 16;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
const PAGE_SIZES: [usize; 3] = [4 << 10, 16 << 10, 64 << 10];
const MAX_COPIES: usize = 10_000;
const MAX_CONFIGURATION: usize = 256;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("etcd's snapshot does not say which members vote")]
pub(super) struct Unreadable;

/// It holds two pages at a time, whatever the size of the database.
#[derive(Default)]
pub(super) struct Search {
    unread: BytesMut,
    /// The number of the first page in `unread`.
    page: u64,
    layout: Option<Layout>,
    /// The pages that hold the list of buckets, once the root has gone by.
    live: Option<Vec<u64>>,
    /// By their pages, which may come before the root.
    copies: BTreeMap<u64, Vec<u64>>,
}

#[derive(Clone, Copy)]
struct Layout {
    page_size: usize,
    root: u64,
}

#[derive(Deserialize)]
struct Configuration {
    voters: Vec<u64>,
}

impl Search {
    /// Gives the voters' ids as soon as they are known.
    pub(super) fn push(&mut self, bytes: &[u8]) -> Result<Option<BTreeSet<String>>, Unreadable> {
        self.unread.extend_from_slice(bytes);
        let layout = match self.layout {
            Some(layout) => layout,
            None if self.unread.len() < PAGE_SIZES[0] => return Ok(None),
            None => *self.layout.insert(Layout::read(&self.unread).ok_or(Unreadable)?),
        };
        // A part of the list of buckets can overflow into a second page, and no further.
        while let Some(pages) = self.unread.get(..2 * layout.page_size) {
            if self.page == layout.root {
                self.live = Some(children(pages).unwrap_or_else(|| vec![layout.root]));
            }
            self.copies.extend(voters(pages).map(|voters| (self.page, voters)));
            if let Some(voters) = self.live.iter().flatten().find_map(|page| self.copies.get(page))
            {
                return Ok(Some(voters.iter().map(u64::to_string).collect()));
            }
            if self.copies.len() > MAX_COPIES {
                return Err(Unreadable);
            }
            self.unread.advance(layout.page_size);
            self.page += 1;
        }
        Ok(None)
    }

    /// Looks at the last page, which no other follows.
    pub(super) fn finish(mut self) -> Result<BTreeSet<String>, Unreadable> {
        let padding = vec![0; self.layout.ok_or(Unreadable)?.page_size];
        self.push(&padding)?.ok_or(Unreadable)
    }
}

impl Layout {
    /// In a snapshot the first of the two meta pages is the newer.
    fn read(page: &[u8]) -> Option<Self> {
        let page_size = size(page, HEADER + 8, 4)?;
        let root = number(page, HEADER + 16, 8)?;
        let is_bbolt = number(page, HEADER, 4)? == MAGIC && PAGE_SIZES.contains(&page_size);
        is_bbolt.then_some(Self { page_size, root })
    }
}

/// Where each element of a page starts, if the page is of this kind.
fn elements(page: &[u8], kind: u64) -> Option<impl Iterator<Item = usize>> {
    let count = size(page, 10, 2)?;
    (number(page, 8, 2)? == kind).then(|| (1..=count).map(|index| index * HEADER))
}

/// etcd has too few buckets for these to be branches in turn.
fn children(page: &[u8]) -> Option<Vec<u64>> {
    elements(page, BRANCH)?.map(|element| number(page, element + 8, 8)).collect()
}

fn value<'a>(leaf: &'a [u8], key: &str) -> Option<&'a [u8]> {
    elements(leaf, LEAF)?.take_while(|&element| element < leaf.len()).find_map(|element| {
        let field = |index: usize| size(leaf, element + 4 * index, 4);
        let (found, rest) = leaf.get(element..)?.get(field(1)?..)?.split_at_checked(field(2)?)?;
        rest.get(..field(3)?).filter(|_| found == key.as_bytes())
    })
}

/// The bucket is so small that its page is stored inside its entry.
fn voters(page: &[u8]) -> Option<Vec<u64>> {
    let text = value(value(page, "meta")?.get(HEADER..)?, "confState")?;
    let text = Some(text).filter(|text| text.len() <= MAX_CONFIGURATION)?;
    Some(serde_json::from_slice::<Configuration>(text).ok()?.voters)
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    bytes.get(at..)?.try_get_uint_le(width).ok()
}

fn size(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    number(bytes, at, width)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: usize = 4096;

    fn header(kind: u64, count: usize) -> Vec<u8> {
        [0, kind | (count as u64) << 16].map(u64::to_le_bytes).concat()
    }

    fn leaf(key: &str, value: &[u8]) -> Vec<u8> {
        let element = [0, HEADER, key.len(), value.len()].map(|n| (n as u32).to_le_bytes());
        [&header(LEAF, 1), element.as_flattened(), key.as_bytes(), value].concat()
    }

    fn buckets(voters: &str) -> Vec<u8> {
        let configuration = format!(r#"{{"voters":[{voters}],"learners":[9]}}"#);
        leaf("meta", &[vec![0; HEADER], leaf("confState", configuration.as_bytes())].concat())
    }

    fn branch(children: [u64; 2]) -> Vec<u8> {
        let elements = children.map(|child| [[0; 8], child.to_le_bytes()].concat());
        [header(BRANCH, 2), elements.concat()].concat()
    }

    /// The pages are numbered from 1.
    fn file(root: u64, pages: &[Vec<u8>]) -> Vec<u8> {
        let meta = [0, 0, MAGIC, PAGE as u64, root].map(u64::to_le_bytes).concat();
        let padded = |page: &Vec<u8>| [page.clone(), vec![0; PAGE - page.len()]].concat();
        [meta].iter().chain(pages).flat_map(padded).collect()
    }

    fn search(file: &[u8]) -> Result<String, Unreadable> {
        let mut search = Search::default();
        let early = file.chunks(1000).find_map(|piece| search.push(piece).transpose());
        Ok(String::from_iter(early.unwrap_or_else(|| search.finish())?))
    }

    #[test]
    fn only_the_copy_that_the_root_leads_to_counts_wherever_it_is() {
        let old = buckets("1");
        let new = buckets("1,2");
        let other = leaf("key", b"");
        for (root, pages) in [
            (1, vec![new.clone(), old.clone()]),
            (2, vec![old.clone(), new.clone()]),
            (2, vec![old.clone(), branch([4, 3]), new.clone(), other.clone()]),
            (4, vec![new.clone(), old.clone(), other.clone(), branch([3, 1]), old.clone()]),
        ] {
            assert_eq!(search(&file(root, &pages)).unwrap(), "12", "root {root}");
        }
        assert_eq!(search(&file(2, &[old, other])), Err(Unreadable));
    }

    #[test]
    fn a_file_that_is_cut_short_or_spoilt_does_no_harm() {
        let whole = file(2, &[buckets("1,2"), branch([1, 1])]);
        for at in (0..3).flat_map(|page| page * PAGE..page * PAGE + 120) {
            assert_eq!(search(&whole[..at]), Err(Unreadable));
            let mut spoilt = whole.clone();
            spoilt[at] = 0xff;
            assert!(matches!(search(&spoilt).as_deref(), Ok("12") | Err(Unreadable)), "{at}");
        }
    }
}
