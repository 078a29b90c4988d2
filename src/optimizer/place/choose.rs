//! Decides where each link of a chain runs: by its pin if it has one, and otherwise by cost.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_predict_runtime::Device;
use datafusion_predict_runtime::placement::{
    AvailableGpu, Obstacle, Placement, Placer, Profile, Resources, Side, Workload,
};

use super::build::Built;
use super::workload::Described;
use super::{Context, Kind, Link, build};
use crate::devices::Slot;
use crate::error::InFunction;
use crate::optimizer::planner::defer_profile;
use crate::physical_plan::{Estimates, Remarks};
use crate::plans::Plan;
use crate::threads::query_threads;

#[derive(Clone)]
pub(super) struct Choice {
    /// One for the whole link, or one for each section of its model.
    pub sides: Vec<Side>,
    /// A GPU's number, or `None` for all of them.
    pub gpu: Option<usize>,
    pub remarks: Remarks,
}

impl Choice {
    pub fn on(side: Side, gpu: Option<usize>) -> Self {
        Self { sides: vec![side], gpu, remarks: Remarks::default() }
    }

    pub fn cpu_because(note: impl ToString) -> Self {
        Self {
            remarks: Remarks { notes: vec![note.to_string()], ..Remarks::default() },
            ..Self::on(Side::Cpu, None)
        }
    }
}

/// What work can be placed on.
pub(super) struct Hardware {
    pub profile: Arc<Profile>,
    pub resources: Resources,
    pub slots: Vec<Arc<Slot>>,
}

impl Context<'_> {
    pub(super) fn choose(&self, input: &Plan, links: &[Link]) -> Result<Vec<Choice>> {
        let pins: Vec<Option<Choice>> = links.iter().map(|link| self.pin(link)).collect();
        let or_else =
            |open: Choice| pins.iter().map(|pin| pin.clone().unwrap_or_else(|| open.clone())).collect();
        let is_open = |(link, pin): (&Link, &Option<Choice>)| {
            pin.is_none() && !matches!(link.kind, Kind::Project(_) | Kind::Spread)
        };
        if !links.iter().zip(&pins).any(is_open) {
            return Ok(or_else(Choice::on(Side::Cpu, None)));
        }
        // Work that is free to move joins a pinned neighbour on its GPU.
        let gpu = pins.iter().flatten().find_map(|pin| pin.gpu);
        let partitions = links.iter().map(|link| link.node.output_partitioning().partition_count()).max();
        let Hardware { profile, resources, slots } = match self.hardware(gpu, partitions.unwrap_or(1)) {
            Ok(hardware) => hardware,
            Err(reason) => return Ok(or_else(Choice::cpu_because(reason))),
        };

        let everything: Vec<Choice> = or_else(Choice::on(Side::Gpu, gpu));
        let Built { moved: has_kernel, reasons, .. } =
            build::build(self.engine, Plan::clone(input), links, &everything)?;
        let mut described = Described::new(self, input, links, &pins, &has_kernel, &slots)?;
        let place =
            |workload: &Workload| Placer::new(&profile, workload, &resources).map(|placer| placer.place());
        let mut placement = place(&described.workload).in_function("predict")?;
        // A top-k only joins a run of GPU operators, which the placer cannot be told.
        if matches!(links.last(), Some(Link { kind: Kind::TopK(_), .. }))
            && placement.sides.ends_with(&[Side::Cpu, Side::Gpu])
            && let Some(top_k) = described.workload.steps.last_mut()
        {
            top_k.pin = Some(Side::Cpu);
            placement = place(&described.workload).in_function("predict")?;
        }

        let choices =
            described.steps.iter().zip(pins).zip(links).zip(reasons).map(|(((steps, pin), link), reason)| {
                let sides = placement.sides[steps.clone()].to_vec();
                let mut choice = pin.unwrap_or(Choice { sides, gpu, remarks: Remarks::default() });
                choice.remarks.estimates = estimates(&placement, described.assumed_rows);
                choice.remarks.notes.extend(
                    placement.obstacles[steps.clone()]
                        .iter()
                        .flatten()
                        .find_map(|obstacle| note(link, obstacle)),
                );
                choice.remarks.notes.extend(reason.filter(|_| choice.sides == [Side::Cpu]));
                choice
            });
        Ok(choices.collect())
    }

    /// Whether [`hardware`](Self::hardware) may be called. If that would block, the planner is asked to get the profile
    /// first, and to run this rule again.
    pub(super) fn has_profile(&self) -> bool {
        self.engine.devices().has_profile() || !defer_profile()
    }

    /// The profile, and the GPU of that number or else all of them. It fails with the reason if there is none.
    pub(super) fn hardware(
        &self,
        gpu: Option<usize>,
        partitions: usize,
    ) -> datafusion_predict_runtime::Result<Hardware> {
        let (devices, limit) = (self.engine.devices(), self.engine.gpu_memory_limit(&self.options));
        let (profile, slots) = (devices.profile(limit)?, devices.usable(gpu)?);
        let available = |slot: &Arc<Slot>| AvailableGpu {
            ordinal: slot.info.ordinal,
            usable_bytes: slot.info.memory_bytes.min(limit.unwrap_or(usize::MAX)),
            is_open: self.uses_gpu.get() || slot.if_open().is_some(),
        };
        let resources =
            Resources { partitions, threads: query_threads(), gpus: slots.iter().map(available).collect() };
        Ok(Hardware { profile, resources, slots })
    }

    /// The choice that the user has made, if any.
    fn pin(&self, link: &Link) -> Option<Choice> {
        self.pin_to(self.device_of(link))
    }

    pub(super) fn is_pinned_to_gpu(&self, link: &Link) -> bool {
        matches!(self.device_of(link), Device::Cuda(_))
    }

    fn device_of(&self, link: &Link) -> Device {
        if let Kind::Call(call) = link.kind { call.device } else { self.options.device }
    }

    pub(super) fn pin_to(&self, device: Device) -> Option<Choice> {
        match device {
            Device::Auto => None,
            Device::Cpu => Some(Choice::on(Side::Cpu, None)),
            Device::Cuda(gpu) => Some(match self.engine.devices().usable(gpu) {
                Ok(_) => Choice::on(Side::Gpu, gpu),
                Err(reason) => {
                    let remarks = Remarks { fallback: Some(reason.to_string()), ..Remarks::default() };
                    Choice { remarks, ..Choice::on(Side::Cpu, None) }
                }
            }),
        }
    }
}

pub(super) fn estimates(placement: &Placement, assumed_rows: Option<usize>) -> Option<Estimates> {
    let (cpu, gpu) = (placement.cpu_seconds, placement.gpu_seconds?);
    let mixed = Some(placement.seconds).filter(|&seconds| seconds != cpu && seconds != gpu);
    Some(Estimates { cpu, gpu, mixed, assumed_rows })
}

fn note(link: &Link, obstacle: &Obstacle) -> Option<String> {
    match obstacle {
        Obstacle::TooLarge | Obstacle::CrowdedOut if link.table.is_some() => {
            Some("a join: its table is too large for the GPU's memory".to_owned())
        }
        Obstacle::TooLarge => Some("a layer is too large for the GPU's memory".to_owned()),
        Obstacle::CrowdedOut => Some("the GPU's memory is taken by other weights".to_owned()),
        Obstacle::NoGpu | Obstacle::NoKernel => None,
    }
}
