//! Counters, which CatBoost calls CTRs: statistics of the training rows that share a combination of categories.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, RangeBounds};

use planus::Vector;

use super::table::{Kind, Table, damaged, take_size};
use crate::base::limits::MAX_TREE_VALUES;
use crate::base::{Result, bail};
use crate::ir::Counters;

pub(super) const FEATURE: Kind = ("a counter", 2);
const FORMULA: Kind = ("a counter's formula", 6);
const SOURCE: Kind = ("a counter's source", 3);
const COMBINATION: Kind = ("a combination of features", 3);
const STATISTICS: Kind = ("a table of counters", 5);

/// CatBoost trains no larger combination.
const MOST_MEMBERS: usize = 64;
/// The key of an empty slot in a table's index.
const EMPTY: u64 = u64::MAX;

/// What a key is made from, in this order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Combination {
    pub categorical: Vec<u32>,
    /// Whether a numeric feature is above a border, which is given by its bits.
    pub borders: Vec<(u32, u32)>,
    /// Whether a categorical feature has a hash.
    pub equalities: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Statistic {
    /// The share of the rows whose target is in a later class than the counter's.
    Borders,
    /// The share of the rows whose target is in the counter's class.
    Buckets,
    /// The mean of the target, as it is or by its class.
    Mean(u8),
    /// How common the combination is, as a share of all the rows or of the most common one's.
    Frequency(u8),
}

/// Names a table of statistics.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Source {
    combination: Combination,
    statistic: Statistic,
    /// Which division of the target into classes it uses.
    division: u32,
}

impl Source {
    fn read(source: Table) -> Result<Self> {
        let members = source.table(0, COMBINATION)?;
        let (categorical, borders, equalities) =
            (members.list::<u32>(0)?, members.pairs(1)?, members.pairs(2)?);
        if !(1..=MOST_MEMBERS).contains(&(categorical.len() + borders.len() + equalities.len())) {
            return Err(damaged(COMBINATION.0));
        }
        let statistic = match source.or(1, 0u8)? {
            0 => Statistic::Borders,
            1 => Statistic::Buckets,
            code @ (2 | 3) => Statistic::Mean(code),
            code @ (4 | 5) => Statistic::Frequency(code),
            other => bail!(Format, "the counter type {other} is not known; upgrade datafusion-predict"),
        };
        let combination = Combination {
            categorical: categorical.iter().collect(),
            borders: borders.collect(),
            equalities: equalities.collect(),
        };
        Ok(Self { combination, statistic, division: source.or(2, 0)? })
    }
}

/// One feature that the trees compare with borders.
pub(super) struct Counter<'a> {
    source: Source,
    class: usize,
    prior: [f32; 2],
    shift: f32,
    scale: f32,
    pub borders: Vector<'a, f32>,
}

impl<'a> Counter<'a> {
    pub fn read(feature: Table<'a>) -> Result<Self> {
        let formula = feature.table(0, FORMULA)?;
        Ok(Self {
            source: Source::read(formula.table(0, SOURCE)?)?,
            class: formula.or(1, 0u32)? as usize,
            prior: [formula.or(2, 0.0)?, formula.or(3, 1.0)?],
            shift: formula.or(4, 0.0)?,
            scale: formula.or(5, 1.0)?,
            borders: feature.list(1)?,
        })
    }

    /// The positions of `counters`, by their combination.
    pub fn by_combination(counters: &[Self]) -> BTreeMap<&Combination, Vec<usize>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        counters
            .iter()
            .enumerate()
            .for_each(|(at, own)| groups.entry(&own.source.combination).or_default().push(at));
        groups
    }

    /// The values that are above the same borders as this one.
    fn values_like(&self, value: f32) -> (Bound<f32>, Bound<f32>) {
        let below = self.borders.iter().filter(|&border| value > border).reduce(f32::max);
        let others = self.borders.iter().filter(|&border| value <= border || value.is_nan()).reduce(f32::min);
        (below.map_or(Bound::Unbounded, Bound::Excluded), others.map_or(Bound::Unbounded, Bound::Included))
    }

    /// In f32, as CatBoost computes it, because a value can be equal to a border.
    fn value(&self, [count, total]: [f32; 2]) -> f32 {
        ((count + self.prior[0]) / (total + self.prior[1]) + self.shift) * self.scale
    }
}

struct Statistics {
    /// The key of each combination of values, and its row.
    entries: Vec<(u64, usize)>,
    /// Rows of one count, of a sum's bits and a count, or of the running totals of the classes' counts.
    numbers: Vec<u32>,
    width: usize,
    denominator: u32,
}

impl Statistics {
    fn read(table: Table, statistic: Statistic) -> Result<Self> {
        let (index, blob): (&[u8], &[u8]) = (table.or(1, &[][..])?, table.or(2, &[][..])?);
        let mut numbers = Vec::from_iter(blob.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)));
        let width = match statistic {
            Statistic::Borders | Statistic::Buckets => (table.or(4, 0u32)? as usize).max(1),
            Statistic::Mean(_) => 2,
            Statistic::Frequency(_) => 1,
        };
        if matches!(statistic, Statistic::Borders | Statistic::Buckets) {
            for row in numbers.chunks_exact_mut(width) {
                (1..width).for_each(|class| row[class] = row[class].wrapping_add(row[class - 1]));
            }
        }
        let slot = |&[key @ .., a, b, c, d]: &[u8; 12]| {
            (u64::from_le_bytes(key), u32::from_le_bytes([a, b, c, d]) as usize)
        };
        let mut entries =
            Vec::from_iter(index.as_chunks().0.iter().map(slot).filter(|entry| entry.0 != EMPTY));
        entries.sort_unstable();
        entries.dedup_by_key(|entry| entry.0);
        if entries.iter().any(|entry| entry.1 >= numbers.len() / width) {
            return Err(damaged(STATISTICS.0));
        }
        Ok(Self { entries, numbers, width, denominator: table.or(3, 0)? })
    }

    /// The count and the total for `counter`, in a row or for a combination that training did not see.
    fn fraction(&self, counter: &Counter, row: Option<usize>) -> [f32; 2] {
        let number = |at: usize| row.map_or(0, |row| self.numbers[row * self.width + at]);
        let (total, class) = (number(self.width - 1), counter.class);
        match counter.source.statistic {
            Statistic::Borders => [total.wrapping_sub(number(class)), total],
            Statistic::Buckets => [number(class).wrapping_sub(class.checked_sub(1).map_or(0, number)), total],
            Statistic::Mean(_) => return [f32::from_bits(number(0)), total as f32],
            Statistic::Frequency(_) => [total, self.denominator],
        }
        .map(|number| number as f32)
    }
}

/// The tables at the end of a file.
#[derive(Default)]
pub(super) struct Tables(HashMap<Source, Statistics>);

impl Tables {
    pub fn take(rest: &mut &[u8]) -> Result<Self> {
        let mut tables = HashMap::new();
        for _ in 0..take_size(rest)? {
            let table = Table::take_document(rest, STATISTICS)?;
            let source = Source::read(table.table(0, SOURCE)?)?;
            let statistics = Statistics::read(table, source.statistic)?;
            tables.insert(source, statistics);
        }
        Ok(Self(tables))
    }

    /// Computes the `counters` of one combination for each of its values, and adds their number to `computed`.
    pub fn compute(&self, counters: &[&Counter], computed: &mut usize) -> Result<Counters> {
        let (mut sources, mut unseen) = (Vec::new(), Vec::new());
        for counter in counters {
            let Some(table) = self.0.get(&counter.source) else {
                bail!(
                    Format,
                    "the file lacks its tables of counters; train with the default final_ctr_computation_mode"
                );
            };
            if matches!(counter.source.statistic, Statistic::Borders | Statistic::Buckets)
                && counter.class >= table.width
            {
                return Err(damaged(FORMULA.0));
            }
            unseen.push(counter.value(table.fraction(counter, None)));
            sources.push(table);
        }
        let (width, mut rows, mut values) = (counters.len(), BTreeMap::new(), Vec::new());
        for (column, (counter, table)) in counters.iter().zip(sources).enumerate() {
            *computed += table.entries.len() + counter.borders.len();
            check_size(*computed)?;
            let same_as_unseen = counter.values_like(unseen[column]);
            for &(key, own) in &table.entries {
                // A key is left out if no split can tell it from those that training did not see.
                let value = counter.value(table.fraction(counter, Some(own)));
                if !same_as_unseen.contains(&value) {
                    let start = *rows.entry(key).or_insert_with(|| {
                        values.extend_from_slice(&unseen);
                        *computed += width - 1;
                        values.len() - width
                    });
                    values[start + column] = value;
                    check_size(*computed)?;
                }
            }
        }
        let entries = Vec::from_iter(rows.into_iter().map(|(key, start)| (key, &values[start..][..width])));
        Counters::new(&entries, &unseen).ok_or_else(|| damaged(STATISTICS.0))
    }
}

fn check_size(values: usize) -> Result<()> {
    if values > MAX_TREE_VALUES {
        bail!(Limit, "its counters have more than the limit of {MAX_TREE_VALUES} values");
    }
    Ok(())
}
