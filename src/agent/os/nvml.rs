//! NVIDIA's management library. It is loaded at run time, so the same program runs on a node without a driver.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const SUCCESS: c_int = 0;
const MIG_ENABLED: c_uint = 1;
/// The longest name or UUID, with its NUL.
const TEXT_BYTES: usize = 96;

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Handle(usize);

#[derive(Default)]
#[repr(C)]
pub struct Memory {
    pub total: u64,
    free: u64,
    pub used: u64,
}

#[derive(Default)]
#[repr(C)]
struct Utilization {
    gpu: c_uint,
    memory: c_uint,
}

#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

// SAFETY: NVML may be called from any thread, and the library is never unloaded.
unsafe impl Send for Library {}

/// A GPU, or a MIG instance of one.
#[derive(Clone, Copy)]
pub struct Device {
    library: Library,
    handle: Handle,
}

impl Library {
    /// None if it cannot be loaded. An error is in the library's own words.
    pub fn open(name: &Path) -> Option<Result<Self, String>> {
        let name = CString::new(name.as_os_str().as_bytes()).ok()?;
        // SAFETY: the name ends in NUL, and each function is given the type that nvml.h declares.
        unsafe {
            let library = Some(Self(libc::dlopen(name.as_ptr(), libc::RTLD_NOW))).filter(|it| !it.0.is_null())?;
            let start: unsafe extern "C" fn() -> c_int = library.function(c"nvmlInit_v2")?;
            let explain: unsafe extern "C" fn(c_int) -> *const c_char = library.function(c"nvmlErrorString")?;
            Some(match start() {
                SUCCESS => Ok(library),
                failure => Err(CStr::from_ptr(explain(failure)).to_string_lossy().into_owned()),
            })
        }
    }

    /// With their indexes. One that has failed is left out.
    pub fn devices(self) -> Vec<(u32, Device)> {
        let mut count = 0;
        // SAFETY: each function is given the type that nvml.h declares, and pointers to live values.
        unsafe {
            let counter = self.function::<unsafe extern "C" fn(*mut c_uint) -> c_int>(c"nvmlDeviceGetCount_v2");
            counter.map(|counter| counter(&mut count));
            let device = |index| {
                let find: unsafe extern "C" fn(c_uint, *mut Handle) -> c_int =
                    self.function(c"nvmlDeviceGetHandleByIndex_v2")?;
                let mut handle = Handle(0);
                (find(index, &mut handle) == SUCCESS).then_some((index, Device { library: self, handle }))
            };
            (0..count).filter_map(device).collect()
        }
    }

    /// None if this release lacks it.
    ///
    /// # Safety
    /// `F` must be the type of the function.
    unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        // SAFETY: the name ends in NUL, and the library is never unloaded.
        unsafe {
            let address = libc::dlsym(self.0, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
}

impl Device {
    pub fn name(self) -> Option<String> {
        // SAFETY: nvml.h declares it so.
        unsafe { self.text(c"nvmlDeviceGetName") }
    }

    pub fn uuid(self) -> Option<String> {
        // SAFETY: nvml.h declares it so.
        unsafe { self.text(c"nvmlDeviceGetUUID") }
    }

    /// The N of /dev/nvidiaN, which need not be its index.
    pub fn minor_number(self) -> Option<u32> {
        // SAFETY: nvml.h declares it so.
        unsafe { self.value::<c_uint>(c"nvmlDeviceGetMinorNumber") }
    }

    /// Of its GPU instance, and of its compute instance within that.
    pub fn mig_ids(self) -> Option<(u32, u32)> {
        // SAFETY: nvml.h declares them so.
        unsafe { self.value(c"nvmlDeviceGetGpuInstanceId").zip(self.value(c"nvmlDeviceGetComputeInstanceId")) }
    }

    /// In bytes.
    pub fn memory(self) -> Option<Memory> {
        // SAFETY: nvml.h declares it so.
        unsafe { self.value(c"nvmlDeviceGetMemoryInfo") }
    }

    pub fn busy_percent(self) -> Option<u32> {
        // SAFETY: nvml.h declares it so.
        unsafe { self.value::<Utilization>(c"nvmlDeviceGetUtilizationRates").map(|it| it.gpu) }
    }

    /// None unless it is in MIG mode, in which only its instances can compute.
    pub fn mig_instances(self) -> Option<Vec<Self>> {
        let (mut current, mut pending) = (0, 0);
        // SAFETY: each function is given the type that nvml.h declares, and pointers to live values.
        unsafe {
            let mode: unsafe extern "C" fn(Handle, *mut c_uint, *mut c_uint) -> c_int =
                self.library.function(c"nvmlDeviceGetMigMode")?;
            let find: unsafe extern "C" fn(Handle, c_uint, *mut Handle) -> c_int =
                self.library.function(c"nvmlDeviceGetMigDeviceHandleByIndex")?;
            if mode(self.handle, &mut current, &mut pending) != SUCCESS || current != MIG_ENABLED {
                return None;
            }
            let instance = |index| {
                let mut handle = Handle(0);
                (find(self.handle, index, &mut handle) == SUCCESS).then_some(Self { handle, ..self })
            };
            let places = self.value::<c_uint>(c"nvmlDeviceGetMaxMigDeviceCount").unwrap_or(0);
            Some((0..places).filter_map(instance).collect())
        }
    }

    /// # Safety
    /// The function must take a device and a pointer to a `T`.
    unsafe fn value<T: Default>(self, name: &CStr) -> Option<T> {
        let mut value = T::default();
        // SAFETY: the pointer is to a live value.
        unsafe {
            let get: unsafe extern "C" fn(Handle, *mut T) -> c_int = self.library.function(name)?;
            (get(self.handle, &mut value) == SUCCESS).then_some(value)
        }
    }

    /// # Safety
    /// The function must take a device, a buffer and its length.
    unsafe fn text(self, name: &CStr) -> Option<String> {
        let mut buffer = [0u8; TEXT_BYTES];
        // SAFETY: the buffer is as long as is said.
        let outcome = unsafe {
            let get: unsafe extern "C" fn(Handle, *mut c_char, c_uint) -> c_int = self.library.function(name)?;
            get(self.handle, buffer.as_mut_ptr().cast(), TEXT_BYTES as c_uint)
        };
        let text = CStr::from_bytes_until_nul(&buffer).ok().filter(|_| outcome == SUCCESS)?;
        Some(text.to_string_lossy().into_owned())
    }
}
