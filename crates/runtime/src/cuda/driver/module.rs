//! Loaded PTX and its kernels.

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction, CUmodule};

use super::Context;
use crate::Result;
use crate::error::error;

/// PTX that the driver has compiled for its device.
pub struct Module {
    context: Arc<Context>,
    handle: CUmodule,
}

// SAFETY: the driver lets any number of threads use a module.
unsafe impl Send for Module {}
// SAFETY: as for `Send`.
unsafe impl Sync for Module {}

/// A kernel, which keeps its module loaded.
pub struct Function {
    _module: Arc<Module>,
    pub(super) handle: CUfunction,
}

// SAFETY: the driver lets any number of threads launch a function.
unsafe impl Send for Function {}
// SAFETY: as for `Send`.
unsafe impl Sync for Function {}

impl Module {
    pub fn load(context: &Arc<Context>, ptx: &str) -> Result<Arc<Self>> {
        let (ptx, mut handle) = (c_string(ptx)?, ptr::null_mut());
        // SAFETY: the call reads a C string and writes one handle.
        context.call("load the kernels", || unsafe {
            sys::cuModuleLoadData(&mut handle, ptx.as_ptr().cast())
        })?;
        Ok(Arc::new(Self { context: Arc::clone(context), handle }))
    }

    pub fn function(self: &Arc<Self>, name: &str) -> Result<Function> {
        let (action, name, mut handle) =
            (format!("find the kernel {name}"), c_string(name)?, ptr::null_mut());
        // SAFETY: the module is loaded, and the call reads a C string and writes one handle.
        let find = || unsafe { sys::cuModuleGetFunction(&mut handle, self.handle, name.as_ptr()) };
        self.context.call(&action, find)?;
        Ok(Function { _module: Arc::clone(self), handle })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: `self` owns the module, and whoever launched one of its kernels has waited for it.
        self.context.release("unload the kernels", || unsafe { sys::cuModuleUnload(self.handle) });
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!(Internal, "a kernel's text holds a zero byte"))
}
