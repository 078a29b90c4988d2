//! Finds the driver and its devices.

use std::ffi::{CStr, c_int};

use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute, CUresult};

use super::check;
use crate::error::bail;
use crate::{Error, ErrorKind, Result};

/// The release whose compiler made the PTX. An older driver would reject it.
const OLDEST_DRIVER: i32 = 12_000;

/// The architecture that the PTX is compiled for.
const OLDEST_ARCHITECTURE: (i32, i32) = (7, 5);

/// A GPU, as its driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// Its number among the devices, from 0.
    pub ordinal: usize,
    /// The product's name.
    pub name: String,
    /// All of its memory, used or not.
    pub memory_bytes: usize,
    /// The CUDA release that the driver supports, as 1000 × major + 10 × minor.
    pub driver_version: i32,
    /// The major and minor version of its architecture.
    pub compute_capability: (i32, i32),
}

impl DeviceInfo {
    /// Fails if it is too old to run the kernels.
    pub fn check_supported(&self) -> Result<()> {
        if self.compute_capability < OLDEST_ARCHITECTURE {
            let (major, minor) = self.compute_capability;
            bail!(Device, "{} has compute capability {major}.{minor}, but 7.5 or newer is needed", self.name);
        }
        Ok(())
    }
}

/// Lists the GPUs, or says why there is none. It creates no context.
pub fn probe() -> Result<Vec<DeviceInfo>> {
    list_devices().map_err(|error| Error::new(ErrorKind::Device, error.to_string()))
}

fn list_devices() -> Result<Vec<DeviceInfo>> {
    let driver_version = start_driver()?;
    let mut count = 0;
    // SAFETY: the call writes one integer.
    check("count its devices", unsafe { sys::cuDeviceGetCount(&mut count) })?;
    if count == 0 {
        bail!(Device, "the CUDA driver found no device");
    }
    (0..count as usize).map(|ordinal| describe(ordinal, driver_version)).collect()
}

/// Loads and initialises the driver, and returns its version. No other call may come first: cudarc panics if
/// the library or a symbol is missing.
pub(super) fn start_driver() -> Result<i32> {
    // SAFETY: loading the driver runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        bail!(Device, "no CUDA driver is installed: its library (libcuda) could not be loaded");
    }
    for symbol in ["cuDriverGetVersion", "cuGetErrorName", "cuInit"] {
        // SAFETY: the library loads, and the symbol is not used.
        if unsafe { sys::culib().get::<unsafe extern "C" fn()>(symbol.as_bytes()) }.is_err() {
            bail!(Device, "the library found as libcuda is not a CUDA driver: it has no {symbol}");
        }
    }
    let mut version = 0;
    // SAFETY: the call writes one integer.
    check("report its version", unsafe { sys::cuDriverGetVersion(&mut version) })?;
    if version < OLDEST_DRIVER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        bail!(Device, "the driver supports CUDA {major}.{minor}, but 12.0 or newer is needed; update it");
    }
    // SAFETY: the call takes no pointer.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE => bail!(Device, "the CUDA driver found no device"),
        status => check("start", status).map(|()| version),
    }
}

pub(super) fn device_at(ordinal: usize) -> Result<CUdevice> {
    let (mut device, number) = (0, c_int::try_from(ordinal).unwrap_or(c_int::MAX));
    // SAFETY: the call writes one handle.
    check(&format!("find device {ordinal}"), unsafe { sys::cuDeviceGet(&mut device, number) })?;
    Ok(device)
}

fn describe(ordinal: usize, driver_version: i32) -> Result<DeviceInfo> {
    const ACTION: &str = "describe a device";
    let device = device_at(ordinal)?;
    let mut name = [0u8; 256];
    // SAFETY: the buffer is longer than the length given.
    check(ACTION, unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) })?;
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    let mut memory_bytes = 0;
    // SAFETY: the call writes one size.
    check(ACTION, unsafe { sys::cuDeviceTotalMem_v2(&mut memory_bytes, device) })?;
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the call writes one integer.
        check(ACTION, unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, device) }).map(|()| value)
    };
    let compute_capability = (
        attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    );
    Ok(DeviceInfo { ordinal, name, memory_bytes, driver_version, compute_capability })
}
