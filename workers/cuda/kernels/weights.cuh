// Matrices that stay quantized in memory, and become BF16 in registers.
#pragma once

enum Format : int { BF16, FP8, MXFP4 };

// [row][inputs]. In MXFP4, the first of two numbers is in the low bits of their byte.
struct Weights {
  const void* numbers;
  const void* scales;  // [row][group], as F32 for FP8, and as a power of two's exponent for MXFP4.
  Format format;
  int group_shift;  // A group has 2^this numbers, and at least 8.
};

// Eight numbers, from a column that is a multiple of 8.
//
// A small float's bits, put at the foot of an F32's exponent, give its value times a fixed power of two. That holds for
// subnormal numbers too, which a GPU multiplies at full speed.
template <Format FORMAT>
INLINE uint4 load_weights(const Weights& w, size_t row, int inputs, int column) {
  const size_t at = row * inputs + column, group = row * (((inputs - 1) >> w.group_shift) + 1) + (column >> w.group_shift);
  if constexpr (FORMAT == BF16) {
    return *(const uint4*)((const bf16*)w.numbers + at);
  } else {
    float x[8];
    if constexpr (FORMAT == FP8) {
      const uint2 bytes = *(const uint2*)((const uint8_t*)w.numbers + at);
      const float scale = ((const float*)w.scales)[group];
      UNROLL for (int i = 0; i < 8; i++) {
        const int32_t top = (i < 4 ? bytes.x : bytes.y) << (24 - i % 4 * 8);
        x[i] = __uint_as_float(top >> 4 & 0x87f00000u) * 0x1p120f * scale;
      }
    } else {
      const uint32_t nibbles = *(const uint32_t*)((const uint8_t*)w.numbers + at / 2);
      const float scale = __uint_as_float((uint32_t)((const uint8_t*)w.scales)[group] << 23);
      UNROLL for (int i = 0; i < 8; i++) {
        const int32_t top = nibbles << (28 - i * 4);
        x[i] = __uint_as_float(top >> 6 & 0x81c00000u) * 0x1p126f * scale;
      }
    }
    return uint4{pack(x[0], x[1]), pack(x[2], x[3]), pack(x[4], x[5]), pack(x[6], x[7])};
  }
}

struct Dequantize {
  bf16* out;
  Weights weights;
  int first_row, inputs;
};

// Some rows, for cuBLAS. Grid: (rows, parts of a row).
KERNEL(dequantize, Dequantize, 256, 1) {
  const int row = p.first_row + blockIdx.x, column = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
  if (column >= p.inputs) return;
  *(uint4*)(p.out + (size_t)blockIdx.x * p.inputs + column) = p.weights.format == FP8
                                                                  ? load_weights<FP8>(p.weights, row, p.inputs, column)
                                                                  : load_weights<MXFP4>(p.weights, row, p.inputs, column);
}
