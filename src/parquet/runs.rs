//! A cursor over Parquet's hybrid of run-length encoding and bit packing, which holds levels and dictionary indices.

use bytes::Bytes;
use datafusion::parquet::errors::Result;

use super::corrupt;

/// How many bits [`Runs::bits_at`] gives, at the least.
const WORD: usize = 56;

pub(super) struct Runs {
    bytes: Bytes,
    /// The bits in a number.
    width: usize,
    /// Where the header of the next run is.
    next: usize,
    run: Run,
    /// The numbers of `run` that have not been read.
    left: usize,
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    /// The next number starts at this bit.
    Packed(usize),
}

impl Runs {
    pub fn new(bytes: Bytes, width: u8) -> Result<Self> {
        if width > 32 {
            return Err(corrupt("dictionary indices have more than 32 bits"));
        }
        Ok(Self { bytes, width: width.into(), next: 0, run: Run::Repeated(0), left: 0 })
    }

    /// Reads one number and up to `most - 1` equal ones after it. Returns it, and how many were read.
    pub fn next_equal(&mut self, most: usize) -> Result<(u32, usize)> {
        let available = self.available(most)?;
        let (number, count) = match self.run {
            Run::Repeated(number) => (number, available),
            Run::Packed(bit) => {
                let first = self.number_at(bit);
                let other = (1..available).find(|index| self.number_at(bit + index * self.width) != first);
                (first, other.unwrap_or(available))
            }
        };
        self.advance(count);
        Ok((number, count))
    }

    /// Reads a number for each of `slots`, and puts that one of `entries` there.
    pub fn look_up<T: Copy>(&mut self, entries: &[T], mut slots: &mut [T]) -> Result<()> {
        let entry = |index: u32| {
            entries.get(index as usize).copied().ok_or_else(|| corrupt("an index is beyond its dictionary"))
        };
        while !slots.is_empty() {
            let count = self.available(slots.len())?;
            let (now, later) = slots.split_at_mut(count);
            match self.run {
                Run::Repeated(index) => now.fill(entry(index)?),
                Run::Packed(bit) => {
                    for (position, slot) in now.iter_mut().enumerate() {
                        *slot = entry(self.number_at(bit + position * self.width))?;
                    }
                }
            }
            self.advance(count);
            slots = later;
        }
        Ok(())
    }

    pub fn skip(&mut self, mut count: usize) -> Result<()> {
        while count > 0 {
            let available = self.available(count)?;
            self.advance(available);
            count -= available;
        }
        Ok(())
    }

    /// Reads up to `most` numbers of one bit, and stops before the zero that would be one more than `wanted`.
    /// Returns how many were read, and the positions of the zeros among them.
    pub fn find_zeros(&mut self, wanted: usize, most: usize) -> Result<(usize, Vec<usize>)> {
        let (mut read, mut zeros) = (0, Vec::new());
        while read < most {
            let available = self.available(most - read)?;
            let count = match self.run {
                Run::Repeated(0) => {
                    let count = available.min(wanted - zeros.len());
                    zeros.extend(read..read + count);
                    count
                }
                Run::Repeated(1) => available,
                Run::Repeated(_) => return Err(corrupt("a repetition level is too high")),
                Run::Packed(bit) => {
                    let count = available.min(WORD);
                    let mut found = !self.bits_at(bit) & ((1 << count) - 1);
                    while found != 0 && zeros.len() < wanted {
                        zeros.push(read + found.trailing_zeros() as usize);
                        found &= found - 1;
                    }
                    count.min(found.trailing_zeros() as usize)
                }
            };
            if count == 0 {
                break;
            }
            self.advance(count);
            read += count;
        }
        Ok((read, zeros))
    }

    /// How many numbers, from 1 to `most`, the current run has. Starts the next run if need be.
    #[inline]
    fn available(&mut self, most: usize) -> Result<usize> {
        while self.left == 0 {
            self.start_run().ok_or_else(|| corrupt("a page has too few levels or dictionary indices"))?;
        }
        Ok(self.left.min(most))
    }

    #[inline]
    fn start_run(&mut self) -> Option<()> {
        let rest = self.bytes.get(self.next..)?;
        let length = 1 + rest.iter().take(5).position(|byte| byte & 0x80 == 0)?;
        let header = rest[..length].iter().rfold(0, |header, byte| header << 7 | u64::from(byte & 0x7f));
        let (count, room) = (usize::try_from(header >> 1).ok()?, rest.len() - length);
        let start = self.next + length;
        let size = if header & 1 == 0 {
            let size = self.width.div_ceil(8);
            let number = rest.get(length..length + size)?.iter();
            self.run = Run::Repeated(number.rfold(0, |number, &byte| number << 8 | u32::from(byte)));
            self.left = count;
            size
        } else {
            // It counts groups of eight. A writer may leave out the padding of the last group.
            let size = count.checked_mul(self.width)?.min(room);
            self.run = Run::Packed(start.checked_mul(8)?);
            self.left = size.checked_mul(8)?.checked_div(self.width).unwrap_or(count.saturating_mul(8));
            size
        };
        self.next = start + size;
        Some(())
    }

    fn advance(&mut self, count: usize) {
        self.left -= count;
        if let Run::Packed(bit) = &mut self.run {
            *bit += count * self.width;
        }
    }

    #[inline]
    fn number_at(&self, bit: usize) -> u32 {
        (self.bits_at(bit) & ((1 << self.width) - 1)) as u32
    }

    #[inline]
    fn bits_at(&self, bit: usize) -> u64 {
        let rest = &self.bytes[bit / 8..];
        let word = match rest.first_chunk() {
            Some(&word) => u64::from_le_bytes(word),
            None => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        word >> (bit % 8)
    }
}
