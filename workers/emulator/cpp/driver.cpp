// The part of the CUDA driver's interface that Drover calls.
#include <stdlib.h>
#include <string.h>

#include <algorithm>

#include "device.h"
#include "threads.h"

using namespace emulator;

#define LOCKED std::lock_guard<std::mutex> guard(emulator::lock)
#define BOUND LOCKED; if (current_gpu < 0) return INVALID_CONTEXT

struct Function {
  const Kernel* kernel;
  int gpu;
  size_t most_shared_bytes;
};

struct Event {
  Stream* stream;
  uint64_t count;
};

namespace {

// Compute capabilities 8.6, 8.9 and 12.0 allow the least.
constexpr size_t MOST_SHARED_BYTES = 99 << 10;

// A context or a module is its GPU's number, plus one.
int gpu_of(void* handle) { return (int)(intptr_t)handle - 1; }
void* handle_of(int gpu) { return (void*)(intptr_t)(gpu + 1); }

bool is_capturing() {
  for (Stream* stream : streams) {
    if (stream->capture) return true;
  }
  return false;
}

Status queue_copy(Stream* stream, uintptr_t to, uintptr_t from, size_t bytes) {
  return stream->queue([=] { memcpy((void*)to, (const void*)from, bytes); });
}

Status synchronize(Stream* stream) {
  if (stream->capture) return CAPTURE_UNSUPPORTED;
  stream->run_until(stream->submitted());
  return sticky_error;
}

}  // namespace

extern "C" {

// Devices and contexts

int cuInit(unsigned) { return number("init_error", SUCCESS); }
int cuDeviceGetCount(int* count) { return *count = gpu_count(), SUCCESS; }
int cuDeviceGet(int* device, int index) { return *device = index, index < gpu_count() ? SUCCESS : INVALID_DEVICE; }
int cuDeviceGetName(char* name, int size, int) { return strncpy(name, "Emulated GPU", size), SUCCESS; }
int cuDeviceGetUuid_v2(char* uuid, int device) { return memset(uuid, 0, 15), uuid[15] = device, SUCCESS; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = gpu_memory(), SUCCESS; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return *context = handle_of(device), SUCCESS; }
int cuCtxSetCurrent(void* context) { return current_gpu = gpu_of(context), SUCCESS; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  enum { MULTIPROCESSORS = 16, INTEGRATED = 18, MAJOR = 75, MINOR = 76 };
  switch (attribute) {
    case MULTIPROCESSORS: return *value = number("multiprocessors", 8), SUCCESS;
    case INTEGRATED: return *value = number("unified", 0), SUCCESS;
    case MAJOR: return *value = number("capability", 80) / 10, SUCCESS;
    case MINOR: return *value = number("capability", 80) % 10, SUCCESS;
    default: return INVALID_VALUE;
  }
}

int cuCtxSynchronize() {
  BOUND;
  for (Stream* stream : streams) {
    if (Status status = stream->gpu == current_gpu ? synchronize(stream) : SUCCESS) return status;
  }
  return sticky_error;
}

// Memory

int cuMemAlloc_v2(void** address, size_t bytes) {
  BOUND;
  if (bytes == 0) return INVALID_VALUE;
  if (is_capturing()) return CAPTURE_UNSUPPORTED;
  trace("allocate " + std::to_string(bytes));
  return (*address = allocate(current_gpu, bytes)) ? sticky_error : OUT_OF_MEMORY;
}

int cuMemFree_v2(void* address) {
  BOUND;
  return release(address) ? SUCCESS : INVALID_VALUE;
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  BOUND;
  return *free = free_memory(current_gpu), *total = gpu_memory(), SUCCESS;
}

int cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  BOUND;
  return posix_memalign(address, 4096, bytes) ? OUT_OF_MEMORY : SUCCESS;
}

int cuMemFreeHost(void* address) { return free(address), SUCCESS; }

int cuMemcpyHtoD_v2(uintptr_t to, const void* from, size_t bytes) {
  BOUND;
  if (owner(to, bytes) != current_gpu) return INVALID_VALUE;
  return memcpy((void*)to, from, bytes), sticky_error;
}

int cuMemcpyHtoDAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, Stream* stream) {
  BOUND;
  return owner(to, bytes) == stream->gpu ? queue_copy(stream, to, from, bytes) : INVALID_VALUE;
}

int cuMemcpyDtoHAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, Stream* stream) {
  BOUND;
  trace("download " + std::to_string(bytes));
  return owner(from, bytes) == stream->gpu ? queue_copy(stream, to, from, bytes) : INVALID_VALUE;
}

int cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, Stream* stream) {
  BOUND;
  if (owner(to, bytes) != stream->gpu || owner(from, bytes) != stream->gpu) return INVALID_VALUE;
  return queue_copy(stream, to, from, bytes);
}

int cuMemcpyPeerAsync(uintptr_t to, void* to_context, uintptr_t from, void* from_context, size_t bytes,
                      Stream* stream) {
  BOUND;
  if (owner(to, bytes) != gpu_of(to_context) || owner(from, bytes) != gpu_of(from_context)) return INVALID_VALUE;
  return queue_copy(stream, to, from, bytes);
}

// Streams and events

int cuStreamCreate(Stream** stream, unsigned) {
  BOUND;
  streams.push_back(*stream = new Stream);
  return (*stream)->gpu = current_gpu, SUCCESS;
}

int cuStreamSynchronize(Stream* stream) {
  BOUND;
  return synchronize(stream);
}

int cuEventCreate(Event** event, unsigned) { return *event = new Event{}, SUCCESS; }

int cuEventRecord(Event* event, Stream* stream) {
  BOUND;
  return *event = {stream, stream->submitted()}, stream->capture ? CAPTURE_UNSUPPORTED : SUCCESS;
}

int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  BOUND;
  return stream->queue([recorded = *event] { recorded.stream->run_until(recorded.count); });
}

// Kernels

int cuModuleLoadData(void** module, const void*) {
  BOUND;
  return *module = handle_of(current_gpu), setting("fault") == "image" ? NO_BINARY_FOR_GPU : SUCCESS;
}

int cuModuleGetFunction(Function** function, void* module, const char* name) {
  const Kernel* kernel = find_kernel(name);
  return kernel ? (*function = new Function{kernel, gpu_of(module), 48 << 10}, SUCCESS) : NOT_FOUND;
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
  constexpr int MAX_DYNAMIC_SHARED_BYTES = 8;
  if (attribute != MAX_DYNAMIC_SHARED_BYTES || (size_t)value > MOST_SHARED_BYTES) return INVALID_VALUE;
  return function->most_shared_bytes = value, SUCCESS;
}

// As on an H100, where 228 KiB of shared memory or the registers set the bound. The driver keeps 1 KiB of each block.
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* function, int, size_t shared_bytes) {
  BOUND;
  if (function->gpu != current_gpu) return INVALID_HANDLE;
  return *blocks = std::min<size_t>(3, (228 << 10) / (shared_bytes + 1024)), SUCCESS;
}

int cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned threads,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream, void** parameters,
                   void**) {
  BOUND;
  const Kernel& kernel = *function->kernel;
  if (function->gpu != stream->gpu) return INVALID_HANDLE;
  const bool has_grid = grid_x > 0 && grid_y > 0 && grid_y <= 65535 && grid_z == 1;
  const bool has_block = threads > 0 && threads % 32 == 0 && threads <= kernel.most_threads && block_y * block_z == 1;
  if (!has_grid || !has_block || shared_bytes > function->most_shared_bytes) return INVALID_VALUE;

  std::vector<uintptr_t> arguments(kernel.argument_bytes / sizeof(uintptr_t));
  memcpy(arguments.data(), parameters[0], kernel.argument_bytes);
  for (uintptr_t word : arguments) {
    if (int gpu = owner(word, 1); gpu >= 0 && gpu != stream->gpu) return sticky_error = ILLEGAL_ADDRESS;
  }
  if (!stream->capture) trace(std::string("launch ") + kernel.name);
  return stream->queue([=, &kernel] { run_grid(kernel, arguments.data(), {grid_x, grid_y}, threads, shared_bytes); });
}

// Graphs

int cuStreamBeginCapture_v2(Stream* stream, int) {
  BOUND;
  trace("capture");
  return stream->capture ? CAPTURE_UNSUPPORTED : (stream->capture = new Graph, SUCCESS);
}

int cuStreamEndCapture(Stream* stream, Graph** graph) {
  BOUND;
  *graph = stream->capture, stream->capture = nullptr;
  return *graph ? SUCCESS : INVALID_VALUE;
}

int cuGraphInstantiateWithFlags(Graph** ready, Graph* graph, unsigned long long) {
  *ready = new Graph(*graph);
  if (setting("fault") == "replay") (*ready)->pop_back();
  return SUCCESS;
}

int cuGraphUpload(Graph*, Stream*) { return SUCCESS; }
int cuGraphDestroy(Graph* graph) { return delete graph, SUCCESS; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, SUCCESS; }

int cuGraphLaunch(Graph* graph, Stream* stream) {
  BOUND;
  trace("replay");
  static long replays_left = number("crash_after", -1);
  if (replays_left-- == 0) return stream->queue([] { sticky_error = ILLEGAL_ADDRESS; });
  for (const Work& work : *graph) {
    if (Status status = stream->queue(work)) return status;
  }
  return SUCCESS;
}

}  // extern "C"
