//! Memory that will be needed soon, fetched a line at a time from inside the arithmetic so that it costs no wait.

use super::isa::{LEVEL_2, prefetch};
use crate::base::aligned::LINE;

#[derive(Clone, Copy, Default)]
pub(super) struct Lookahead<'a> {
    now: &'a [f32],
    later: &'a [&'a [f32]],
}

impl<'a> Lookahead<'a> {
    pub fn of(values: &'a [f32]) -> Self {
        Self { now: values, later: &[] }
    }

    pub fn of_each(parts: &'a [&'a [f32]]) -> Self {
        Self { now: &[], later: parts }
    }

    /// The cache lines that are still to be fetched.
    pub fn lines(&self) -> usize {
        self.later.iter().chain([&self.now]).map(|part| part.len().div_ceil(LINE)).sum()
    }

    #[inline(always)]
    pub fn fetch(&mut self, lines: usize) {
        for _ in 0..lines {
            if self.now.is_empty() {
                let Some(next) = self.later.split_off_first() else { return };
                self.now = next;
            }
            prefetch::<LEVEL_2>(self.now.as_ptr());
            self.now = &self.now[LINE.min(self.now.len())..];
        }
    }
}
