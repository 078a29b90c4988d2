//! Pairwise coupling, by the second method of Wu, Lin and Weng (2004). It stops where libsvm does, well before it has
//! converged, so as to give libsvm's probabilities.

/// `pairs` has, for the classes 0 and 1, 0 and 2 and so on, the probability of the first if it is one of the two.
pub(super) fn couple(pairs: &[f64], classes: usize) -> Vec<f64> {
    // The probabilities `p` that are wanted minimise `p' Q p`, and add up to 1.
    let mut q = vec![0.0; classes * classes];
    for ((a, b), &first) in (0..classes).flat_map(|a| (a + 1..classes).map(move |b| (a, b))).zip(pairs) {
        let second = 1.0 - first;
        q[a * classes + a] += second * second;
        q[b * classes + b] += first * first;
        (q[a * classes + b], q[b * classes + a]) = (-first * second, -first * second);
    }
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let mut p = vec![1.0 / classes as f64; classes];
    for _ in 0..classes.max(100) {
        let mut products = Vec::from_iter(q.chunks_exact(classes).map(|row| dot(row, &p)));
        let mut objective = dot(&p, &products);
        if objective.is_nan() {
            return vec![f64::NAN; classes];
        }
        if products.iter().all(|own| (own - objective).abs() < 0.005 / classes as f64) {
            break;
        }
        for (class, row) in q.chunks_exact(classes).enumerate() {
            let step = (objective - products[class]) / row[class];
            let total = 1.0 + step;
            p[class] += step;
            objective = (objective + step * (step * row[class] + 2.0 * products[class])) / (total * total);
            products.iter_mut().zip(row).for_each(|(own, weight)| *own = (*own + step * weight) / total);
            p.iter_mut().for_each(|own| *own /= total);
        }
    }
    p
}
