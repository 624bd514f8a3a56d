// What the orchestrator asks NVML, so that it places models on the emulated GPUs. They always look empty.
#include <stdio.h>

#include "device.h"

using namespace emulator;

struct Memory {
  unsigned version;
  unsigned long long total, reserved, free, used;
};

extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return *count = gpu_count(), 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t* device) { return *device = index + 1, 0; }

int nvmlDeviceGetMemoryInfo_v2(uintptr_t, Memory* memory) {
  enum { NOT_SUPPORTED = 3 };
  return memory->total = memory->free = gpu_memory(), number("unified", 0) ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetUUID(uintptr_t device, char* uuid, unsigned size) {
  return snprintf(uuid, size, "GPU-00000000-0000-0000-0000-%012x", (int)device - 1), 0;
}

}  // extern "C"
