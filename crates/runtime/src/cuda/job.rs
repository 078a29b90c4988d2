//! A plan on its way through a stream.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use super::address::{Bases, Runs};
use super::chunk::Places;
use super::driver::{DeviceMemory, Event, Stream};
use super::kernels::Launch;
use super::output::Traffic;
use super::pinned::PinnedLease;
use super::plan::{Chunks, Download, JobPlan, Results};
use super::pool::Lease;
use super::separate::Allocations;
use super::waiter::{Completion, Waiter};
use super::weights::Weights;
use super::{DeviceTable, Gpu, Output};
use crate::base::{Result, bail};

/// One batch on a device. Dropping it waits for its stream, then returns its memory to the pool.
pub struct Job(Result<Flight>);

impl Job {
    /// `query_start` is when its query began to use the device.
    pub(super) fn start(
        gpu: &Gpu,
        stream: &Arc<Stream>,
        plan: JobPlan<'_>,
        query_start: Instant,
    ) -> Result<Self> {
        Ok(Self(Ok(Flight::start(gpu, stream, plan, query_start)?)))
    }

    /// Ready once [`finish`](Self::finish) would return at once. Until then, the device's thread waits and wakes the task.
    pub fn poll_done(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Ok(flight) = &mut self.0
            && let Err(error) = ready!(flight.advance(|completion, waiter| completion.poll(waiter, context)))
        {
            self.0 = Err(error);
        }
        Poll::Ready(())
    }

    /// Waits for the results.
    ///
    /// When more rows are selected than were expected, room for them is allocated late. So this can also run out of memory.
    pub fn finish(self) -> Result<Output> {
        let mut flight = self.0?;
        if let Poll::Ready(Err(error)) = flight.advance(|completion, _| Poll::Ready(completion.wait())) {
            return Err(error);
        }
        if let Some((block, chunks)) = flight.admitted.take() {
            flight.gpu.0.pool.publish(&block, chunks);
        }
        let layout = std::mem::take(&mut flight.download.layout);
        let output = Output {
            layout,
            landing: flight.landing.take(),
            traffic: flight.traffic,
            truncated_texts: flight.truncated_texts,
        };
        if output.failed_rows() > 0 {
            bail!(Input, "a model cannot score {} of the rows", output.failed_rows());
        }
        Ok(output)
    }
}

/// Everything that enqueued work touches. None of it is released or read until that work has run.
struct Flight {
    gpu: Gpu,
    stream: Arc<Stream>,
    /// Whether the stream may hold work of this job.
    busy: bool,
    /// The end of the download that is awaited.
    completion: Option<Completion>,
    /// Before the blocks, so that the pool can evict these when it gets those back.
    weights: Vec<Arc<Weights>>,
    cached: Vec<Arc<DeviceMemory>>,
    /// The block in which the device keeps the rows that this job offers, and the chunks in it.
    admitted: Option<(Arc<DeviceMemory>, Places)>,
    tables: Vec<Arc<DeviceTable>>,
    blocks: Vec<Lease>,
    separate: Allocations,
    staging: Option<PinnedLease>,
    landing: Option<PinnedLease>,
    bases: Bases,
    results: Results,
    download: Download,
    traffic: Traffic,
    truncated_texts: usize,
}

impl Flight {
    fn start(gpu: &Gpu, stream: &Arc<Stream>, plan: JobPlan<'_>, query_start: Instant) -> Result<Self> {
        let JobPlan {
            upload,
            chunks,
            kept,
            scratch_bytes,
            residents,
            tables,
            launches,
            results,
            truncated_texts,
        } = plan;
        let Chunks { offered, places, blocks: cached } = chunks;
        let mut flight = Self {
            gpu: gpu.clone(),
            stream: Arc::clone(stream),
            busy: false,
            completion: None,
            weights: Vec::new(),
            cached,
            admitted: None,
            tables,
            blocks: Vec::new(),
            separate: Allocations::default(),
            staging: None,
            landing: None,
            bases: Bases::default(),
            download: results.download(results.expected_rows),
            results,
            traffic: Traffic::default(),
            truncated_texts,
        };
        let download_bytes = flight.download.bytes;
        if download_bytes == 0 {
            return Ok(flight);
        }

        // All memory is taken before anything is enqueued, so running out of it wastes no work.
        let device = &gpu.0;
        flight.weights =
            residents.iter().map(|resident| device.pool.weights(resident)).collect::<Result<_>>()?;
        let block = device.pool.lease(upload.bytes() + kept.bytes() + scratch_bytes + download_bytes)?;
        let scratch = block.address() + (upload.bytes() + kept.bytes()) as u64;
        flight.bases = Bases {
            upload: Runs::contiguous(block.address()),
            offered: 0,
            cached: flight.cached.iter().map(|block| block.address()).collect(),
            kept: Runs::contiguous(block.address() + upload.bytes() as u64),
            scratch,
            download: scratch + scratch_bytes as u64,
            weights: flight.weights.iter().map(|weights| weights.address()).collect(),
            tables: flight.tables.iter().map(|table| table.address()).collect(),
        };
        flight.blocks.push(block);
        if offered.bytes() > 0 {
            flight.bases.offered = flight.find_room(offered.bytes(), places, query_start)?;
        }
        let whole = 0..upload.bytes();
        let mut copies = std::slice::from_ref(&whole);
        if device.separates_buffers {
            flight.bases.upload = flight.separate.add_each(&device.context, upload.regions())?;
            flight.bases.kept = flight.separate.add_each(&device.context, &kept)?;
            flight.bases.download = flight.separate.add(&device.context, download_bytes)?;
            copies = upload.regions().taken();
        }
        let landing = device.pinned.lease(download_bytes)?;
        let staging = flight.staging.insert(device.pinned.lease(upload.bytes() + offered.bytes())?);

        let (for_job, for_device) = staging.as_mut_slice().split_at_mut(upload.bytes());
        upload.pack(&flight.bases, for_job);
        offered.pack(&flight.bases, for_device);
        flight.busy = true;
        let copies =
            copies.iter().map(|bytes| (&for_job[bytes.clone()], flight.bases.upload.address(bytes.start)));
        for (source, target) in copies.chain([(&*for_device, flight.bases.offered)]) {
            if !source.is_empty() {
                // SAFETY: these bytes have room at that address, and the flight holds both until it has run.
                unsafe { stream.upload(source, target) }?;
            }
        }
        flight.traffic.bytes_uploaded = upload.bytes() + offered.bytes();
        flight.enqueue_kernels(&launches)?;
        flight.enqueue_download(landing)?;
        Ok(flight)
    }

    /// The address for the rows that the job offers: in the device's cache if that takes them, and else in a block of its own.
    fn find_room(&mut self, bytes: usize, places: Places, query_start: Instant) -> Result<u64> {
        let pool = &self.gpu.0.pool;
        if let Some(block) = pool.admit(bytes, query_start)? {
            return Ok(self.admitted.insert((block, places)).0.address());
        }
        let block = pool.lease(bytes)?;
        let address = block.address();
        self.blocks.push(block);
        Ok(address)
    }

    fn enqueue_kernels(&mut self, launches: &[Launch]) -> Result<()> {
        let device = &self.gpu.0;
        for Launch { name, grid, arguments } in launches.iter().filter(|launch| launch.grid.blocks > 0) {
            let Some(function) = device.functions.get(name) else {
                bail!(Internal, "the kernel {name} was not loaded");
            };
            let mut arguments: Vec<u64> = arguments.iter().map(|&word| self.bases.resolve(word)).collect();
            // SAFETY: the arguments come from the kernel's typed wrapper. The plan checked every operand's
            // shape and sized every region, and the flight holds them, and the kernel, until it has run.
            unsafe { self.stream.launch(function, *grid, &mut arguments) }?;
            self.traffic.kernel_launches += 1;
            device.kernel_launches.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    fn enqueue_download(&mut self, landing: PinnedLease) -> Result<()> {
        let gathers = std::mem::take(&mut self.download.gathers);
        self.enqueue_kernels(&gathers)?;
        let landing = self.landing.insert(landing).as_mut_slice();
        // SAFETY: both were sized for this download, and the flight holds them until it has run.
        unsafe { self.stream.download(self.bases.download, landing) }?;
        self.traffic.bytes_downloaded += landing.len();
        self.completion = Some(Completion::new(Event::record(&self.stream)?));
        Ok(())
    }

    /// Moves on for as long as `poll` says that the awaited download has ended. Ready once the host has every selected row.
    fn advance(&mut self, poll: impl Fn(&Completion, &Waiter) -> Poll<Result<()>>) -> Poll<Result<()>> {
        while let Some(completion) = &self.completion {
            ready!(poll(completion, &self.gpu.0.waiter))?;
            (self.completion, self.busy) = (None, false);
            let layout = &self.download.layout;
            let rows = layout.selected_rows(self.landing.as_ref().map_or(&[], PinnedLease::as_slice));
            if rows > layout.capacity {
                self.download_again(rows)?;
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Gathers and downloads all `rows`, after more were selected than the first download had room for.
    fn download_again(&mut self, rows: usize) -> Result<()> {
        self.download = self.results.download(rows);
        let block = self.gpu.0.pool.lease(self.download.bytes)?;
        let landing = self.gpu.0.pinned.lease(self.download.bytes)?;
        self.bases.download = block.address();
        self.blocks.push(block);
        self.busy = true;
        self.enqueue_download(landing)
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if self.busy
            && let Err(error) = self.stream.drain()
        {
            log::debug!("while dropping a GPU job, {error}");
        }
    }
}
