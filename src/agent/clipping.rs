//! Shortens the long fields of a command's output as it arrives.

use std::collections::HashMap;

use memchr::memmem;

use crate::pb::agent::Clipping;

/// A field of up to this many bytes is always kept whole.
const SHORT_BYTES: usize = 256;
const LONG_BYTES: usize = 16 << 10;
/// What one owner's long fields may have in all, beyond `SHORT_BYTES` each.
const SPARE_BYTES: usize = 8 << 20;

pub struct Clipper {
    clipping: Clipping,
    column: usize,
    owner: Vec<u8>,
    /// How much of their allowance each owner has used.
    spent: HashMap<Vec<u8>, usize>,
    /// The field that has yet to end.
    pending: Vec<u8>,
}

impl Clipper {
    pub fn new(clipping: Clipping) -> Option<Self> {
        let is_usable = !clipping.separator.is_empty() && !clipping.columns.is_empty();
        is_usable.then(|| Self {
            clipping,
            column: 0,
            owner: Vec::new(),
            spent: HashMap::new(),
            pending: Vec::new(),
        })
    }

    /// Returns the fields that `chunk` ends, with their separators.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let Clipping { separator, columns, has_owners } = &self.clipping;
        let searched = self.pending.len().saturating_sub(separator.len() - 1);
        self.pending.extend(chunk);
        let (mut kept, mut start) = (Vec::new(), 0);
        for end in memmem::find_iter(&self.pending[searched..], separator).map(|at| at + searched) {
            let field = &self.pending[start..end];
            if *has_owners && self.column == 0 {
                self.owner = field.trim_ascii().into();
            }
            let mut length = field.len();
            if columns[self.column] && length > SHORT_BYTES {
                let spent = self.spent.entry(self.owner.clone()).or_default();
                length = length.min(LONG_BYTES).min(SHORT_BYTES + SPARE_BYTES - *spent);
                *spent += length - SHORT_BYTES;
            }
            kept.extend(&field[..length]);
            if length < field.len() {
                kept.extend(b"...");
            }
            kept.extend(separator.as_bytes());
            (start, self.column) = (end + separator.len(), (self.column + 1) % columns.len());
        }
        self.pending.drain(..start);
        kept
    }

    /// What follows the last separator.
    pub fn finish(self) -> Vec<u8> {
        self.pending
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clip(text: &str, chunk_bytes: usize) -> String {
        let clipping =
            Clipping { separator: "|ab".into(), columns: vec![false, true], has_owners: true };
        let mut clipper = Clipper::new(clipping).unwrap();
        let chunks = text.as_bytes().chunks(chunk_bytes);
        let kept = Vec::from_iter(chunks.flat_map(|chunk| clipper.push(chunk)));
        String::from_utf8([kept, clipper.finish()].concat()).unwrap()
    }

    #[test]
    fn short_fields_stay_wherever_the_chunks_end() {
        let text = "1|ab|a|ab\n2|ab|ab\n";
        (1..=text.len()).for_each(|size| assert_eq!(clip(text, size), text));
    }

    #[test]
    fn one_owners_long_fields_share_an_allowance_and_cost_no_other_owner() {
        let long = "x".repeat(2 * LONG_BYTES);
        let rows = format!("ann|ab{long}|ab\n").repeat(600) + &format!("bob|ab{long}|ab");
        let lengths = Vec::from_iter(clip(&rows, 64 << 10).split("|ab").map(str::len));
        assert_eq!(lengths[..2], [3, LONG_BYTES + 3]);
        assert_eq!(lengths[1199..], [SHORT_BYTES + 3, 4, LONG_BYTES + 3, 0]);
    }
}
