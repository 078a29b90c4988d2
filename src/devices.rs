//! The GPUs of one engine, and the profile that says when they pay. Nothing is touched until a query needs it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion_predict_runtime::cuda::{self, DeviceInfo, Gpu, Usage};
use datafusion_predict_runtime::placement::{Obtained, Profile, Store};
use datafusion_predict_runtime::{Device, Error, ErrorKind, Result};
use parking_lot::Mutex;

pub(crate) struct Devices {
    store: Store,
    found: Mutex<Option<Result<Vec<Arc<Slot>>>>>,
    profile: Mutex<Option<Result<Arc<Profile>>>>,
    /// Held while a profile is read or measured, so that `profile` need not be.
    measuring: Mutex<()>,
}

/// One GPU, open or not.
pub(crate) struct Slot {
    pub info: DeviceInfo,
    gpu: Mutex<Option<Gpu>>,
    /// The launches from before it was last opened.
    earlier_launches: AtomicU64,
}

impl Devices {
    pub fn new(store: Store) -> Self {
        Self { store, found: Mutex::default(), profile: Mutex::default(), measuring: Mutex::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Every GPU, or why there is none. The first call loads the driver, which can block for a second.
    pub fn all(&self) -> Result<Vec<Arc<Slot>>> {
        let slot = |info| Arc::new(Slot { info, gpu: Mutex::default(), earlier_launches: AtomicU64::new(0) });
        self.found.lock().get_or_insert_with(|| Ok(cuda::probe()?.into_iter().map(slot).collect())).clone()
    }

    /// The GPUs that are known without asking the driver.
    pub fn known(&self) -> Option<Result<Vec<Arc<Slot>>>> {
        self.found.try_lock()?.clone()
    }

    /// Lets the next query look again for a GPU, or measure again, where that has failed.
    pub fn forget_failures(&self) {
        self.found.lock().take_if(|found| found.is_err());
        self.profile.lock().take_if(|profile| profile.is_err());
    }

    /// The GPU with this number, or else all that can run the kernels. There is at least one.
    pub fn usable(&self, wanted: Option<usize>) -> Result<Vec<Arc<Slot>>> {
        let mut slots = self.all()?;
        slots.retain(|slot| wanted.is_none_or(|ordinal| slot.info.ordinal == ordinal));
        let Some(first) = slots.first().cloned() else {
            let message = format!("there is no {}", Device::Cuda(wanted));
            return Err(Error::new(ErrorKind::Device, message));
        };
        slots.retain(|slot| slot.info.check_supported().is_ok());
        if slots.is_empty() {
            first.info.check_supported()?;
        }
        Ok(slots)
    }

    /// Whether [`profile`](Self::profile) would return at once.
    pub fn has_profile(&self) -> bool {
        self.profile.lock().is_some()
    }

    /// The saved profile, or else a new one, which takes up to two seconds. With no GPU it measures nothing.
    pub fn profile(&self, memory_limit: Option<usize>) -> Result<Arc<Profile>> {
        let _turn = self.measuring.lock();
        if let Some(profile) = &*self.profile.lock() {
            return profile.clone();
        }
        let profile = self.usable(None).and_then(|slots| {
            let gpus = slots.iter().map(|slot| &slot.info);
            Ok(self.store.load_or_calibrate(gpus, || open_all(&slots, memory_limit))?.profile)
        });
        self.profile.lock().insert(profile.map(Arc::new)).clone()
    }

    /// Measures a new profile, of the CPU alone if there is no GPU, and uses it from now on.
    pub fn calibrate(&self) -> Result<Obtained> {
        let _turn = self.measuring.lock();
        self.forget_failures();
        let slots = self.usable(None);
        let obtained = self.store.calibrate(&open_all(slots.as_deref().unwrap_or_default(), None)?)?;
        *self.profile.lock() = Some(slots.map(|_| Arc::new(obtained.profile.clone())));
        Ok(obtained)
    }

    /// The GPUs that are open, without waiting for any that is being found or opened.
    pub fn opened(&self) -> Vec<Gpu> {
        let slots = self.known().and_then(Result::ok).unwrap_or_default();
        slots.iter().filter_map(|slot| slot.if_open()).collect()
    }
}

fn open_all(slots: &[Arc<Slot>], memory_limit: Option<usize>) -> Result<Vec<Gpu>> {
    slots.iter().map(|slot| slot.open(memory_limit)).collect()
}

impl Slot {
    /// The GPU, if that needs no work and no wait.
    pub fn if_open(&self) -> Option<Gpu> {
        self.gpu.try_lock()?.clone().filter(|gpu| !gpu.is_lost())
    }

    /// Opens the GPU unless it is open and sound. That compiles the kernels, and so blocks.
    pub fn open(&self, memory_limit: Option<usize>) -> Result<Gpu> {
        let mut slot = self.gpu.lock();
        if let Some(lost) = slot.take_if(|gpu| gpu.is_lost()) {
            self.earlier_launches.fetch_add(lost.usage().kernel_launches, Ordering::Relaxed);
        }
        let gpu = match &*slot {
            Some(gpu) => gpu,
            None => slot.insert(Gpu::open(&self.info)?),
        };
        gpu.set_memory_limit(memory_limit);
        Ok(gpu.clone())
    }

    pub fn usage(&self) -> Usage {
        let mut usage = self.gpu.lock().as_ref().map(Gpu::usage).unwrap_or_default();
        usage.kernel_launches += self.earlier_launches.load(Ordering::Relaxed);
        usage
    }
}

impl fmt::Debug for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Devices").field("store", &self.store).finish_non_exhaustive()
    }
}
