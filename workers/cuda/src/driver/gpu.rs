//! One GPU's stream: kernels, copies and graphs, done in the order in which they are queued.

use std::collections::HashMap;
use std::ffi::CStr;

use bytemuck::Pod;
use cudarc::driver::result::{self as driver, stream::StreamKind};
use cudarc::driver::sys::{self, CUevent, CUfunction, CUgraphExec, CUstream};

use super::blas::Blas;
use super::{Address, Context, Doing, Pinned, Product};
use crate::{EngineError, Result};

/// The stream, the module and the event are small, and last until the process ends.
pub struct Gpu {
    pub context: Context,
    stream: CUstream,
    functions: HashMap<&'static CStr, CUfunction>,
    /// Marks the end of a copy to another GPU.
    sent: CUevent,
    blas: Blas,
}

pub struct Launch {
    pub kernel: &'static CStr,
    pub grid: [usize; 2],
    pub threads: usize,
    /// Dynamic shared memory.
    pub shared_bytes: usize,
}

/// Recorded work, with the addresses and launch shapes that it had then.
pub struct Graph(CUgraphExec);

impl Gpu {
    /// `image` is the compiled kernels, and `entries` has each one's name and dynamic shared memory.
    pub(crate) fn new(
        context: Context,
        image: &[u8],
        entries: impl Iterator<Item = (&'static CStr, usize)>,
    ) -> Result<Self> {
        context.bind()?;
        // The driver reads the image's header as words, and an included file has no alignment.
        let mut aligned = vec![0u64; image.len().div_ceil(8) + 1];
        bytemuck::cast_slice_mut(&mut aligned)[..image.len()].copy_from_slice(image);
        // With lazy loading the driver goes back to the image later, so it must stay.
        let aligned = aligned.leak();
        // SAFETY: the image is whole, and ends in a zero.
        let module =
            unsafe { driver::module::load_data(aligned.as_ptr().cast()) }.doing("loading the kernels")?;
        let mut functions = HashMap::new();
        for (name, shared_bytes) in entries {
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let what = format!("loading the kernel {name:?}");
            // SAFETY: the module is never unloaded.
            let function = unsafe {
                let function = driver::module::get_function(module, name.to_owned()).doing(&what)?;
                driver::function::set_function_attribute(function, limit, shared_bytes as i32)
                    .doing(&what)?;
                function
            };
            functions.insert(name, function);
        }
        let stream = driver::stream::create(StreamKind::NonBlocking).doing("making a stream")?;
        let sent =
            driver::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).doing("making an event")?;
        Ok(Self { context, stream, functions, sent, blas: Blas::new(context, stream)? })
    }

    fn function(&self, kernel: &CStr) -> Result<CUfunction> {
        let function = self.functions.get(kernel).copied();
        function.ok_or_else(|| EngineError::Failed(format!("there is no kernel {kernel:?}")))
    }

    /// How many blocks of a kernel run at once. A multiprocessor's shared memory differs from GPU to GPU.
    pub fn resident_blocks(&self, kernel: &CStr, threads: usize, shared_bytes: usize) -> Result<usize> {
        let function = self.function(kernel)?;
        self.context.bind()?;
        // SAFETY: the module is never unloaded.
        let each = unsafe {
            driver::occupancy::max_active_block_per_multiprocessor(function, threads as i32, shared_bytes)
        };
        Ok(each.doing("measuring a kernel's occupancy")? as usize * self.context.multiprocessors)
    }

    /// `arguments` is the kernel's one parameter, laid out as in C.
    pub fn launch<T>(&self, launch: Launch, mut arguments: T) -> Result<()> {
        let Launch { kernel, grid: [x, y], threads, shared_bytes } = launch;
        let function = self.function(kernel)?;
        let (grid, block) = ((x as u32, y as u32, 1), (threads as u32, 1, 1));
        let parameters = &mut [(&raw mut arguments).cast()];
        self.context.bind()?;
        // SAFETY: the driver copies the arguments before it returns.
        unsafe { driver::launch_kernel(function, grid, block, shared_bytes as u32, self.stream, parameters) }
            .or_else(|error| Err(error).doing(&format!("launching {kernel:?}")))
    }

    pub fn multiply(&self, product: &Product) -> Result<()> {
        self.context.bind()?;
        self.blas.multiply(product)
    }

    /// Queues a copy of the first `len` values. The GPU gets what they are when the copy's turn comes, so leave them
    /// alone until [`Gpu::wait`].
    pub fn upload<T: Pod>(&self, to: Address, from: &Pinned<T>, len: usize) -> Result<()> {
        self.context.bind()?;
        // SAFETY: pinned memory is not freed while work is under way.
        unsafe { driver::memcpy_htod_async(to, &from[..len], self.stream) }.doing("copying to the GPU")
    }

    /// Copies from any memory, after the stream's work so far and before all that follows.
    pub fn write<T: Pod>(&self, to: Address, from: &[T]) -> Result<()> {
        self.wait()?;
        self.context.write(to, bytemuck::cast_slice(from))?;
        self.context.synchronize()
    }

    /// Waits for the stream's work, and then has the values at `from`.
    pub fn download<T: Pod>(&self, to: &mut [T], from: Address) -> Result<()> {
        self.context.bind()?;
        // SAFETY: `to` stays borrowed until the copy has ended.
        unsafe { driver::memcpy_dtoh_async(to, from, self.stream) }.doing("copying from the GPU")?;
        self.wait()
    }

    pub fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        self.context.bind()?;
        // SAFETY: no host memory is involved.
        unsafe { driver::memcpy_dtod_async(to, from, bytes, self.stream) }.doing("copying within the GPU")
    }

    /// Copies to another GPU, whose later work waits for it. The driver goes through the host where it must.
    pub fn send(&self, from: Address, other: &Self, to: Address, bytes: usize) -> Result<()> {
        const WHAT: &str = "copying between GPUs";
        self.context.bind()?;
        // SAFETY: no host memory is involved, and every handle is live.
        unsafe {
            let (ours, theirs) = (self.context.handle, other.context.handle);
            driver::memcpy_peer_async(theirs, to, ours, from, bytes, self.stream).doing(WHAT)?;
            driver::event::record(self.sent, self.stream).doing(WHAT)?;
            other.context.bind()?;
            let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
            driver::stream::wait_event(other.stream, self.sent, flags).doing(WHAT)
        }
    }

    /// This is where a kernel's fault shows.
    pub fn wait(&self) -> Result<()> {
        self.context.bind()?;
        // SAFETY: the stream is live.
        unsafe { driver::stream::synchronize(self.stream) }.doing("computing on the GPU")
    }

    /// Records what `work` queues, in place of doing it. It must neither allocate nor wait.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        const WHAT: &str = "capturing a graph";
        self.context.bind()?;
        // Relaxed, so that cuBLAS may load a kernel that it has not used yet.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live, and the capture is ended whatever `work` returns.
        unsafe {
            driver::stream::begin_capture(self.stream, mode).doing(WHAT)?;
            let worked = work();
            let recorded = driver::stream::end_capture(self.stream);
            worked?;
            let (recorded, mut ready) = (recorded.doing(WHAT)?, std::ptr::null_mut());
            let instantiated = sys::cuGraphInstantiateWithFlags(&mut ready, recorded, 0).result();
            driver::graph::destroy(recorded).doing(WHAT)?;
            let graph = instantiated.map(|()| Graph(ready)).doing(WHAT)?;
            // Or its first replay would allocate.
            driver::graph::upload(graph.0, self.stream).doing(WHAT)?;
            Ok(graph)
        }
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.context.bind()?;
        // SAFETY: both handles are live.
        unsafe { driver::graph::launch(graph.0, self.stream) }.doing("replaying a graph")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once. The driver lets a replay that is under way finish.
        let _ = unsafe { driver::graph::exec_destroy(self.0) };
    }
}
