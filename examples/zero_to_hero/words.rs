//! Turns a list of words into examples: some letters, and the one that follows.

use std::collections::BTreeSet;
use std::path::Path;

use tensor_dsl::prelude::*;
use unicode_normalization::UnicodeNormalization;

use crate::support::Result;
use crate::support::text::{self, Vocabulary};

/// Stands before a word's first letter and after its last. No word holds it, and it sorts before every letter.
const BOUNDARY: char = '\0';
pub const BOUNDARY_TOKEN: i64 = 0;

pub struct Words {
    pub vocabulary: Vocabulary,
    /// Shuffled.
    words: Vec<Vec<i64>>,
}

impl Words {
    /// One word a line; or without a file, the distinct words of the manual.
    pub fn read(path: Option<&Path>, rng: &mut Rng) -> Result<Words> {
        let text = match path {
            Some(path) => text::read(path)?,
            None => built_in(),
        };
        // An accent may be saved with its letter or apart from it.
        let text: String = text.to_lowercase().nfc().filter(|&letter| letter != BOUNDARY).collect();
        let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        if lines.len() < 10 {
            return Err(format!("the list has {} words, one a line, and training needs 10", lines.len()).into());
        }
        let vocabulary = Vocabulary::of(&format!("{BOUNDARY}{}", lines.concat()));
        let mut words = lines.iter().map(|line| vocabulary.encode(line)).collect::<Result<Vec<_>>>()?;
        for last in (1..words.len()).rev() {
            words.swap(last, rng.below(last + 1));
        }
        Ok(Words { vocabulary, words })
    }

    /// As in the course: eight tenths to train on, and the next tenth to validate.
    pub fn split(&self, context: usize) -> (Examples, Examples) {
        let tenths = |count| self.words.len() * count / 10;
        (Examples::of(&self.words[..tenths(8)], context), Examples::of(&self.words[tenths(8)..tenths(9)], context))
    }
}

fn built_in() -> String {
    let manual = text::MANUAL.concat().to_lowercase();
    let words: BTreeSet<_> = manual.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| word.len() > 2).collect();
    Vec::from_iter(words).join("\n")
}

pub struct Examples {
    context: usize,
    /// `context` letters for each example.
    before: Vec<i64>,
    next: Vec<i64>,
}

impl Examples {
    fn of(words: &[Vec<i64>], context: usize) -> Examples {
        let (mut before, mut next) = (Vec::new(), Vec::new());
        for word in words {
            let padded = [&vec![BOUNDARY_TOKEN; context], word, &vec![BOUNDARY_TOKEN]].map(Vec::as_slice).concat();
            for window in padded.windows(context + 1) {
                before.extend(&window[..context]);
                next.push(window[context]);
            }
        }
        Examples { context, before, next }
    }

    pub fn count(&self) -> usize {
        self.next.len()
    }

    pub fn batch(&self, rows: &[usize]) -> (Tensor<i64>, Tensor<i64>) {
        let letter = |at| self.before[rows[at / self.context] * self.context + at % self.context];
        (Tensor::from_fn([rows.len(), self.context], letter), Tensor::from_fn([rows.len()], |at| self.next[rows[at]]))
    }

    pub fn random_batch(&self, rng: &mut Rng) -> (Tensor<i64>, Tensor<i64>) {
        self.batch(&std::array::from_fn::<_, 32, _>(|_| rng.below(self.count())))
    }
}
