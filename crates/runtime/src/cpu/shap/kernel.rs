//! Runs a [`ShapProgram`] for a block of rows, one in each lane, with no division and no branch that depends on a row.

use std::array::from_fn;

use pulp::{Simd, WithSimd};

use super::program::{Cases, Kind, ShapProgram, ShapStep, Test};

pub(super) const BLOCK_ROWS: usize = 128;
/// The vectors that share each load of a constant.
const GROUP: usize = 2;
/// Comparing a vector with each member of a larger set takes longer than a search for each of its rows.
const MOST_COMPARED: usize = 128;

/// One number for each row.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Block(pub [f32; BLOCK_ROWS]);

impl Block {
    pub const ZERO: Self = Self([0.0; BLOCK_ROWS]);
}

pub(super) struct Walk<'a> {
    pub program: &'a ShapProgram,
    pub slots: &'a [[i32; BLOCK_ROWS]],
    pub rows: usize,
    /// Each feature's contributions are added here.
    pub sums: &'a mut [Block],
}

type Floats<S> = [<S as Simd>::f32s; GROUP];
/// The rows that go left at a split, and those that go right. A row that is off the path is in neither.
type Sides<S> = [[<S as Simd>::m32s; GROUP]; 2];

/// The state of the splits on the current path. Each list has the levels in turn, and within a level the groups of rows.
struct Stack<S: Simd> {
    simd: S,
    groups: usize,
    /// The room for points in each group.
    points: usize,
    sides: Vec<Sides<S>>,
    /// At each point, the product along the path, and the sum over the leaves below of their value times their product.
    values: Vec<[Floats<S>; 2]>,
}

impl WithSimd for Walk<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { program, slots, rows, sums } = self;
        let (groups, points, one) =
            (rows.div_ceil(GROUP * S::F32_LANES), program.points, simd.splat_f32s(1.0));
        let (all, places) = (simd.equal_f32s(one, one), (program.levels + 1) * groups);
        let (sides, values) = (vec![[[all; GROUP]; 2]; places], vec![[[one; GROUP]; 2]; places * points]);
        let (mut stack, mut constants) =
            (Stack { simd, groups, points, sides, values }, &program.constants[..]);
        for step in &program.steps {
            if step.kind != Kind::Exit {
                stack.divide(step, &slots[step.slot as usize], &program.members);
            }
            match (step.kind, step.repeats) {
                (Kind::Fork, false) => stack.enter::<1, false>(step, &mut constants, sums),
                (Kind::Fork, true) => stack.enter::<1, true>(step, &mut constants, sums),
                (Kind::Branch, false) => stack.enter::<3, false>(step, &mut constants, sums),
                (Kind::Branch, true) => stack.enter::<3, true>(step, &mut constants, sums),
                (Kind::Twig, false) => stack.enter::<4, false>(step, &mut constants, sums),
                (Kind::Twig, true) => stack.enter::<4, true>(step, &mut constants, sums),
                (Kind::Exit, false) => stack.exit::<false>(step, &mut constants, sums),
                (Kind::Exit, true) => stack.exit::<true>(step, &mut constants, sums),
            }
        }
    }
}

impl<S: Simd> Stack<S> {
    /// Finds the sides of the split at the step's level.
    #[inline(always)]
    fn divide(&mut self, step: &ShapStep, keys: &[i32; BLOCK_ROWS], members: &[i32]) {
        let (simd, groups) = (self.simd, self.groups);
        let (above, own) = self.sides.split_at_mut(usize::from(step.level) * groups);
        let (earlier, side) =
            (&above[usize::from(step.earlier.0) * groups..][..groups], usize::from(step.earlier.1 & 1));
        let mut found = [0; BLOCK_ROWS];
        let (keys, bound) = match &step.test {
            &Test::AtMost(bound) => (keys, bound),
            Test::OneOf(range) => {
                find(&members[range.start as usize..range.end as usize], keys, &mut found);
                (&found, -1)
            }
        };
        let (keys, bound) = (S::as_simd_i32s(keys).0.as_chunks::<GROUP>().0, simd.splat_i32s(bound));
        for ((own, earlier), keys) in own.iter_mut().zip(earlier).zip(keys) {
            for lane in 0..GROUP {
                let (is_on_path, goes_right) =
                    (earlier[side][lane], simd.greater_than_i32s(keys[lane], bound));
                own[1][lane] = simd.and_m32s(is_on_path, goes_right);
                own[0][lane] = simd.xor_m32s(is_on_path, own[1][lane]);
            }
        }
    }

    /// A fork, a branch or a twig, which have `FACTORS` constants for each point.
    #[inline(always)]
    fn enter<const FACTORS: usize, const REPEATS: bool>(
        &mut self,
        step: &ShapStep,
        constants: &mut &[Cases],
        sums: &mut [Block],
    ) {
        let (simd, zero) = (self.simd, self.simd.splat_f32s(0.0));
        let constants = take(constants, FACTORS * usize::from(step.points)).as_chunks::<FACTORS>().0;
        for (group, ([parent_sides, sides], above, own)) in self.groups_at(step).enumerate() {
            let (mut of_feature, mut of_parent) = ([zero; GROUP], [zero; GROUP]);
            for ((factors, [parent_product, parent_sum]), [product, sum]) in
                constants.iter().zip(above).zip(own)
            {
                let ratio = pick::<S, REPEATS>(simd, &parent_sides, &factors[0]);
                let new: Floats<S> = from_fn(
                    #[inline(always)]
                    |lane| simd.mul_f32s(parent_product[lane], ratio[lane]),
                );
                let mut below = [zero; GROUP];
                if FACTORS > 1 {
                    let term = pick::<S, REPEATS>(simd, &sides, &factors[1]);
                    below = from_fn(
                        #[inline(always)]
                        |lane| simd.mul_f32s(new[lane], term[lane]),
                    );
                    add_products(simd, &mut of_feature, new, pick::<S, REPEATS>(simd, &sides, &factors[2]));
                }
                if FACTORS > 3 {
                    add_products(
                        simd,
                        &mut of_parent,
                        below,
                        pick::<S, REPEATS>(simd, &parent_sides, &factors[3]),
                    );
                    add(simd, parent_sum, below);
                } else {
                    (*product, *sum) = (new, below);
                }
            }
            if FACTORS > 1 {
                add(simd, group_of::<S>(&mut sums[step.feature as usize], group), of_feature);
            }
            if FACTORS > 3 {
                add(simd, group_of::<S>(&mut sums[step.parent_feature as usize], group), of_parent);
            }
        }
    }

    #[inline(always)]
    fn exit<const REPEATS: bool>(&mut self, step: &ShapStep, constants: &mut &[Cases], sums: &mut [Block]) {
        let (simd, weights, sums) =
            (self.simd, take(constants, step.points.into()), &mut sums[step.parent_feature as usize]);
        for (group, ([parent_sides, _], above, own)) in self.groups_at(step).enumerate() {
            let mut of_parent = [simd.splat_f32s(0.0); GROUP];
            for ((weight, [_, parent_sum]), [_, sum]) in weights.iter().zip(above).zip(own) {
                add_products(simd, &mut of_parent, *sum, pick::<S, REPEATS>(simd, &parent_sides, weight));
                add(simd, parent_sum, *sum);
            }
            add(simd, group_of::<S>(sums, group), of_parent);
        }
    }

    /// For each group: the sides of the step's parent and its own, the parent's values, and its own.
    #[inline(always)]
    #[allow(clippy::type_complexity)]
    fn groups_at(
        &mut self,
        step: &ShapStep,
    ) -> impl Iterator<Item = ([Sides<S>; 2], &mut [[Floats<S>; 2]], &mut [[Floats<S>; 2]])> {
        let (groups, points, start) = (self.groups, self.points, (usize::from(step.level) - 1) * self.groups);
        let (parent_sides, sides) = self.sides[start..][..2 * groups].split_at(groups);
        let (mut above, mut own) = self.values[start * points..].split_at_mut(groups * points);
        parent_sides.iter().zip(sides).map(
            #[inline(always)]
            move |(&parent, &sides)| {
                (
                    [parent, sides],
                    above.split_off_mut(..points).unwrap_or_default(),
                    own.split_off_mut(..points).unwrap_or_default(),
                )
            },
        )
    }
}

#[inline(always)]
fn take<'a>(constants: &mut &'a [Cases], count: usize) -> &'a [Cases] {
    constants.split_off(..count).unwrap_or_default()
}

#[inline(always)]
fn group_of<S: Simd>(block: &mut Block, group: usize) -> &mut Floats<S> {
    &mut S::as_mut_simd_f32s(&mut block.0).0.as_chunks_mut().0[group]
}

/// Each row's value among `cases`.
#[inline(always)]
fn pick<S: Simd, const REPEATS: bool>(simd: S, [left, right]: &Sides<S>, cases: &Cases) -> Floats<S> {
    from_fn(
        #[inline(always)]
        |lane| {
            let mut other = simd.splat_f32s(cases[1]);
            if REPEATS {
                other = simd.select_f32s(right[lane], other, simd.splat_f32s(cases[2]));
            }
            simd.select_f32s(left[lane], simd.splat_f32s(cases[0]), other)
        },
    )
}

#[inline(always)]
fn add<S: Simd>(simd: S, sums: &mut Floats<S>, terms: Floats<S>) {
    for lane in 0..GROUP {
        sums[lane] = simd.add_f32s(sums[lane], terms[lane]);
    }
}

#[inline(always)]
fn add_products<S: Simd>(simd: S, sums: &mut Floats<S>, a: Floats<S>, b: Floats<S>) {
    for lane in 0..GROUP {
        sums[lane] = simd.mul_add_e_f32s(a[lane], b[lane], sums[lane]);
    }
}

/// Writes -1 for each key that is among `members`.
#[inline(always)]
fn find(members: &[i32], keys: &[i32; BLOCK_ROWS], found: &mut [i32; BLOCK_ROWS]) {
    if members.len() > MOST_COMPARED {
        for (found, key) in found.iter_mut().zip(keys) {
            *found = -i32::from(members.binary_search(key).is_ok());
        }
        return;
    }
    for &member in members {
        for (found, &key) in found.iter_mut().zip(keys) {
            *found |= -i32::from(key == member);
        }
    }
}
