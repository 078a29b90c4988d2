//! Combines the values under a window that slides along one axis.

use crate::cpu::vectorized;
use crate::ir::Window;

/// Each position of the axis has `inner` values. Padding is left out, and every place covers something else too.
pub(super) fn slide<T: Copy + Default>(
    values: &[T],
    window: Window,
    inner: usize,
    combine: impl Fn(T, T) -> T,
) -> Vec<T> {
    let Window { length, size, stride, dilation, places, .. } = window;
    let mut results = vec![T::default(); values.len() / length * places];
    // The usual pooling along the last axis. With its sizes known, the loop vectorises.
    if (inner, size, stride, dilation, window.padding[0], length) == (1, 2, 2, 1, 0, 2 * places) {
        vectorized(
            #[inline(always)]
            || {
                for (result, &[a, b]) in results.iter_mut().zip(values.as_chunks().0) {
                    *result = combine(a, b);
                }
            },
        );
        return results;
    }
    let covered = |place| {
        let mut within = window.covered(place).filter_map(|at| window.within(at));
        (within.next().unwrap_or(0) * inner, within.count())
    };
    let covered: Vec<(usize, usize)> = (0..places).map(covered).collect();
    vectorized(
        #[inline(always)]
        || {
            for (values, results) in
                values.chunks_exact(length * inner).zip(results.chunks_exact_mut(places * inner))
            {
                for (&(first, further), results) in covered.iter().zip(results.chunks_exact_mut(inner)) {
                    let term = |index: usize| &values[first + index * dilation * inner..][..inner];
                    if let [only] = results {
                        *only =
                            (1..=further).fold(values[first], |total, index| combine(total, term(index)[0]));
                    } else if further == 0 {
                        results.copy_from_slice(term(0));
                    } else {
                        for ((result, &a), &b) in results.iter_mut().zip(term(0)).zip(term(1)) {
                            *result = combine(a, b);
                        }
                        for index in 2..=further {
                            results
                                .iter_mut()
                                .zip(term(index))
                                .for_each(|(total, &x)| *total = combine(*total, x));
                        }
                    }
                }
            }
        },
    );
    results
}
