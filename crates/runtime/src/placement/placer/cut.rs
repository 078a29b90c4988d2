//! States a placement as a minimum cut, with the CPU as the source and the GPU as the sink.

use super::costs::Costs;
use super::flow::{Capacity, Network};
use super::{Side, Workload};

// Three scales of charge. The smaller two only decide between placements that take equally long.
const PICOSECOND: Capacity = 1 << 24;
const MEASURED_STEP_ON_GPU: Capacity = 1 << 10;
const UNMEASURED_STEP_APART_FROM_NEIGHBOUR: Capacity = 1;

/// Leaves room to add up millions of charges.
const MAX_SECONDS: f64 = 1e12;

/// A step, or the host. One whose side is known is merged into the source or the sink.
#[derive(Clone, Copy)]
enum End {
    Fixed(Side),
    Free(usize),
}

const HOST: End = End::Fixed(Side::Cpu);

/// The cheapest sides for the steps that `fixed` leaves open.
pub(super) fn cheapest(workload: &Workload, costs: &Costs, fixed: &[Option<Side>]) -> Vec<Side> {
    let mut network = Network::default();
    let ends: Vec<End> =
        fixed.iter().map(|side| side.map_or_else(|| End::Free(network.add_node()), End::Fixed)).collect();
    let unmeasured: Vec<bool> = workload.steps.iter().map(|step| step.is_unmeasured()).collect();

    for (step, &end) in ends.iter().enumerate() {
        let tie = if unmeasured[step] { 0 } else { MEASURED_STEP_ON_GPU };
        if let End::Free(node) = end {
            network.lean(node, capacity(costs.on_gpu[step] - costs.on_cpu[step]) + tie);
        }
    }
    for (index, value) in workload.values.iter().enumerate() {
        let producer = value.producer.map_or(HOST, |step| ends[step]);
        let consumers: Vec<End> = value.consumers.iter().map(|&step| ends[step]).collect();
        let (upload, download) = (capacity(costs.upload[index]), capacity(costs.download[index]));
        charge_once(&mut network, producer, &consumers, |network, from, to| {
            charge(network, from, to, upload)
        });
        let readers = if value.needed_on_host { &[HOST] } else { &consumers[..] };
        charge_once(&mut network, producer, readers, |network, from, to| charge(network, to, from, download));

        let Some(maker) = value.producer else { continue };
        for &reader in value.consumers.iter().filter(|&&reader| unmeasured[maker] || unmeasured[reader]) {
            charge(&mut network, producer, ends[reader], UNMEASURED_STEP_APART_FROM_NEIGHBOUR);
            charge(&mut network, ends[reader], producer, UNMEASURED_STEP_APART_FROM_NEIGHBOUR);
        }
    }

    let on_gpu = network.sink_side();
    let side = |end: End| match end {
        End::Fixed(side) => side,
        End::Free(node) if on_gpu[node] => Side::Gpu,
        End::Free(_) => Side::Cpu,
    };
    ends.into_iter().map(side).collect()
}

/// Charges one copy from `producer` if any of `readers` needs it.
///
/// Several readers get it through a node of its own. That node crosses to their side for the price of one copy
/// as soon as staying would cost as much.
fn charge_once(network: &mut Network, producer: End, readers: &[End], copy: impl Fn(&mut Network, End, End)) {
    let mut from = producer;
    if readers.len() > 1 {
        from = End::Free(network.add_node());
        copy(network, producer, from);
    }
    readers.iter().for_each(|&reader| copy(network, from, reader));
}

/// Charges `amount` if the first end is on the CPU and the second on the GPU.
fn charge(network: &mut Network, on_cpu: End, on_gpu: End, amount: Capacity) {
    match (on_cpu, on_gpu) {
        (End::Free(from), End::Free(to)) => network.connect(from, to, amount),
        (End::Fixed(Side::Cpu), End::Free(node)) => network.lean(node, amount),
        (End::Free(node), End::Fixed(Side::Gpu)) => network.lean(node, -amount),
        _ => {}
    }
}

fn capacity(seconds: f64) -> Capacity {
    (seconds.clamp(-MAX_SECONDS, MAX_SECONDS) * 1e12).round() as Capacity * PICOSECOND
}
