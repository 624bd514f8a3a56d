//! The GPUs that this process sees, as their own drivers list them. Listing takes none of their memory.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Device {
    name: String,
    /// CUDA's, without the `GPU-` or `MIG-` before it.
    uuid: Option<String>,
    /// For Metal, the part of system memory that it may use.
    memory_bytes: u64,
    /// Its memory is the system's.
    unified: bool,
}

#[cfg(target_os = "macos")]
pub fn list() -> Result<Vec<Device>, String> {
    use objc2_metal::MTLDevice;
    let devices = objc2_metal::MTLCopyAllDevices().to_vec().into_iter().map(|device| Device {
        name: device.name().to_string(),
        uuid: None,
        memory_bytes: device.recommendedMaxWorkingSetSize(),
        unified: device.hasUnifiedMemory(),
    });
    Ok(devices.collect())
}

/// In CUDA's order, after `CUDA_VISIBLE_DEVICES`. Without a driver there are none, and that is no error.
#[cfg(not(target_os = "macos"))]
#[allow(unsafe_code)]
pub fn list() -> Result<Vec<Device>, String> {
    use std::ffi::{CStr, c_int};

    const NO_DEVICE: c_int = 100;
    const INTEGRATED: c_int = 18;

    // SAFETY: the driver does nothing until it is called. It is never unloaded, since it starts threads.
    let Ok(driver) = (unsafe { libloading::Library::new("libcuda.so.1") }).map(std::mem::ManuallyDrop::new)
    else {
        return Ok(Vec::new());
    };
    macro_rules! call {
        ($name:literal, $($argument:expr => $kind:ty),*) => {
            // SAFETY: the types are those of `cuda.h`, and each pointer is to a local of the size that it needs.
            unsafe { driver.get::<unsafe extern "C" fn($($kind),*) -> c_int>($name).map(|call| call($($argument),*)) }
                .map_err(|error| format!("the NVIDIA driver is too old ({error}); update it"))?
        };
    }
    let failed =
        |status: c_int| format!("CUDA cannot start (error {status}); check the driver with `nvidia-smi`");
    let check = |status: c_int| if status == 0 { Ok(()) } else { Err(failed(status)) };
    match call!("cuInit", 0 => u32) {
        NO_DEVICE => return Ok(Vec::new()),
        status => check(status)?,
    }
    let mut count = 0;
    check(call!("cuDeviceGetCount", &mut count => *mut c_int))?;
    let describe = |index: c_int| {
        let (mut device, mut name, mut uuid, mut bytes, mut integrated) = (0, [0u8; 256], [0u8; 16], 0, 0);
        check(call!("cuDeviceGet", &mut device => *mut c_int, index => c_int))?;
        check(call!("cuDeviceGetName", name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int))?;
        // The first version gives a MIG instance its parent's.
        check(call!("cuDeviceGetUuid_v2", &mut uuid => *mut [u8; 16], device => c_int))?;
        check(call!("cuDeviceTotalMem_v2", &mut bytes => *mut usize, device => c_int))?;
        check(
            call!("cuDeviceGetAttribute", &mut integrated => *mut c_int, INTEGRATED => c_int, device => c_int),
        )?;
        Ok(Device {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            uuid: Some(uuid::Uuid::from_bytes(uuid).to_string()),
            memory_bytes: bytes as u64,
            unified: integrated != 0,
        })
    };
    (0..count).map(describe).collect()
}
