// Every kernel of the fused path. Numbers are BF16 in memory and F32 in registers, and every width is a multiple of 8.
//
// A kernel takes one struct, which `src/kernels` mirrors. A pointer marked optional may be null.

// The emulator supplies its own twin of this file.
#ifdef __CUDACC__
#include "hardware.cuh"
#endif

#include "common.cuh"

#include "attention.cuh"
#include "candidates.cuh"
#include "delta.cuh"
#include "experts.cuh"
#include "rope.cuh"
#include "routing.cuh"
#include "rows.cuh"
#include "weights.cuh"
