// The experts' matrix products, over the tiles of `group_choices`.
//
// A matrix's rows are taken in bands of 16. With an activation, a band is the gates of eight outputs and then their
// ups, so that one thread ends up with both. Without, it is 16 outputs.
#pragma once
#include "routing.cuh"
#include "weights.cuh"

struct ExpertProduct {
  bf16* out;            // [choice][out_stride]
  const bf16* in;       // [choice / choices_per_input][inputs]
  Weights weights;      // [expert][outputs][inputs], or with an activation [expert][gate, up][outputs][inputs]
  const float* biases;  // One for each row of those, optional.
  // Without these two, `expert_product_few` takes `rows` rows through one matrix, as a dense layer does.
  const int* order;
  const ExpertTile* tiles;
  int rows;
  int inputs, outputs, out_stride, choices_per_input;
  Activation activation;
};

INLINE int output_of(const ExpertProduct& p, int band, int row) {
  return p.activation ? band * 8 + row % 8 : band * 16 + row;
}

// A row past the last output reads the last one, and its result is dropped.
INLINE int weight_row(const ExpertProduct& p, int expert, int band, int row) {
  return (p.activation ? expert * 2 + row / 8 : expert) * p.outputs + min(output_of(p, band, row), p.outputs - 1);
}

INLINE float bias_of(const ExpertProduct& p, int expert, int band, int row) {
  return p.biases ? p.biases[weight_row(p, expert, band, row)] : 0;
}

INLINE size_t choice_of(const ExpertProduct& p, const ExpertTile& tile, int row) {
  const int place = tile.first + min(row, tile.rows - 1);
  return p.order ? p.order[place] : place;
}

INLINE const bf16* input_row(const ExpertProduct& p, const ExpertTile& tile, int row) {
  return p.in + (size_t)((int)choice_of(p, tile, row) / p.choices_per_input) * p.inputs;
}

// For decoding, where reading the weights is all the cost. They go from memory straight into the tensor cores: a sum
// does not depend on the order of its terms, so a lane loads any 16 bytes, as long as it loads the same of the input.
// The four warps share the sum. Grid: (bands, tiles of 8 rows).
template <Format FORMAT>
INLINE void multiply_few(const ExpertProduct& p, float4 (&shares)[4][32]) {
  const int first = blockIdx.y * 8;
  const ExpertTile tile = p.tiles ? p.tiles[blockIdx.y] : ExpertTile{0, first, min(8, p.rows - first)};
  if (tile.rows == 0) return;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, band = blockIdx.x;
  const int low = weight_row(p, tile.expert, band, lane / 4), high = weight_row(p, tile.expert, band, lane / 4 + 8);
  const bf16* in = input_row(p, tile, lane / 4);

  float d[4] = {};
  for (int start = warp * 128; start < p.inputs; start += 4 * 128) {
    uint4 a[4] = {}, b[4] = {}, x[4] = {};
    UNROLL for (int i = 0; i < 4; i++) {
      const int at = start + i * 32 + lane % 4 * 8;
      if (at >= p.inputs) continue;
      a[i] = load_weights<FORMAT>(p.weights, low, p.inputs, at), b[i] = load_weights<FORMAT>(p.weights, high, p.inputs, at);
      x[i] = *(const uint4*)(in + at);
    }
    UNROLL for (int i = 0; i < 4; i++) {
      const uint32_t first[4] = {a[i].x, b[i].x, a[i].y, b[i].y}, second[4] = {a[i].z, b[i].z, a[i].w, b[i].w};
      mma(d, first, x[i].x, x[i].y);
      mma(d, second, x[i].z, x[i].w);
    }
  }
  shares[warp][lane] = float4{d[0], d[1], d[2], d[3]};
  __syncthreads();
  if (warp > 0) return;
  UNROLL for (int i = 1; i < 4; i++) {
    const float4 share = shares[i][lane];
    d[0] += share.x, d[1] += share.y, d[2] += share.z, d[3] += share.w;
  }
  UNROLL for (int e = 0; e < 2; e++) {
    const int row = lane % 4 * 2 + e, output = output_of(p, band, lane / 4);
    if (row >= tile.rows) continue;
    bf16* to = p.out + choice_of(p, tile, row) * p.out_stride + output;
    const float upper = d[e] + bias_of(p, tile.expert, band, lane / 4);
    const float lower = d[2 + e] + bias_of(p, tile.expert, band, lane / 4 + 8);
    if (output < p.outputs) to[0] = narrow(p.activation ? gated(p.activation, upper, lower) : upper);
    if (!p.activation && output + 8 < p.outputs) to[8] = narrow(lower);
  }
}

KERNEL(expert_product_few, ExpertProduct, 128, 4) {
  __shared__ float4 shares[4][32];
  if (p.weights.format == BF16) multiply_few<BF16>(p, shares);
  if (p.weights.format == FP8) multiply_few<FP8>(p, shares);
  if (p.weights.format == MXFP4) multiply_few<MXFP4>(p, shares);
}

// For prompts. A block multiplies 64 rows by 8 bands, through three stages of shared memory, and each warp a quarter
// of that. Grid: (bands / 8, tiles of 64 rows). Shared memory: 45 KiB.
template <Format FORMAT>
INLINE void multiply_many(const ExpertProduct& p) {
  constexpr int DEPTH = 32, STRIDE = DEPTH + 8, STAGES = 3, STAGE = (64 + 128) * STRIDE;
  const ExpertTile tile = p.tiles[blockIdx.y];
  if (tile.rows == 0) return;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;

  // A stage has the input's rows and then the weights'. A thread fetches 16 bytes of every 32nd.
  const int own_row = threadIdx.x / 4, own_column = threadIdx.x % 4 * 8;
  const bf16* in_rows[2] = {input_row(p, tile, own_row), input_row(p, tile, 32 + own_row)};
  int weight_rows[4];
  UNROLL for (int i = 0; i < 4; i++) {
    weight_rows[i] = weight_row(p, tile.expert, blockIdx.x * 8 + i * 2 + own_row / 16, own_row % 16);
  }
  const int steps = (p.inputs + DEPTH - 1) / DEPTH;
  // Always commits a group, so that the count in `copy_wait` holds to the end.
  auto fetch = [&](int step) {
    if (step < steps) {
      const int column = step * DEPTH + own_column;
      bf16* to = dynamic_shared() + step % STAGES * STAGE + own_row * STRIDE + own_column;
      const bool valid = column < p.inputs;
      UNROLL for (int i = 0; i < 2; i++) copy_async(to + i * 32 * STRIDE, in_rows[i] + column, valid);
      UNROLL for (int i = 0; i < 4; i++) {
        bf16* place = to + (2 + i) * 32 * STRIDE;
        if constexpr (FORMAT == BF16) {
          copy_async(place, (const bf16*)p.weights.numbers + (size_t)weight_rows[i] * p.inputs + column, valid);
        } else {
          *(uint4*)place = valid ? load_weights<FORMAT>(p.weights, weight_rows[i], p.inputs, column) : uint4{};
        }
      }
    }
    copy_commit();
  };
  UNROLL for (int step = 0; step < STAGES - 1; step++) fetch(step);

  const int first_row = warp / 2 * 32, first_band = warp % 2 * 4;
  float d[2][8][4] = {};
  for (int step = 0; step < steps; step++) {
    copy_wait<STAGES - 2>();
    __syncthreads();  // This stage has arrived, and nobody still reads the one before.
    fetch(step + STAGES - 1);
    if (first_row >= tile.rows) continue;
    const bf16* stage = dynamic_shared() + step % STAGES * STAGE;
    const bf16* in = stage + (first_row + lane % 16) * STRIDE + lane / 16 * 8;
    const bf16* weights = stage + (64 + first_band * 16 + lane % 8 + lane / 16 * 8) * STRIDE + lane / 8 % 2 * 8;
    UNROLL for (int k = 0; k < DEPTH; k += 16) {
      uint32_t a[2][4], b[4];
      UNROLL for (int i = 0; i < 2; i++) load_matrices<false>(a[i], in + i * 16 * STRIDE + k);
      UNROLL for (int j = 0; j < 4; j++) {
        load_matrices<false>(b, weights + j * 16 * STRIDE + k);
        UNROLL for (int i = 0; i < 2; i++) {
          mma(d[i][2 * j], a[i], b[0], b[1]);
          mma(d[i][2 * j + 1], a[i], b[2], b[3]);
        }
      }
    }
  }

  UNROLL for (int part = 0; part < 4; part++) {
    const int row = first_row + part * 8 + lane / 4, e = part % 2 * 2;
    if (row >= tile.rows) continue;
    bf16* to = p.out + choice_of(p, tile, row) * p.out_stride;
    UNROLL for (int j = 0; j < 4; j++) {
      const int band = blockIdx.x * 8 + first_band + j, output = output_of(p, band, lane % 4 * 2);
      if (output >= p.outputs) continue;
      float low[2], high[2];
      UNROLL for (int i = 0; i < 2; i++) {
        low[i] = d[part / 2][2 * j][e + i] + bias_of(p, tile.expert, band, lane % 4 * 2 + i);
        high[i] = d[part / 2][2 * j + 1][e + i] + bias_of(p, tile.expert, band, lane % 4 * 2 + i + 8);
      }
      if (p.activation) {
        *(uint32_t*)(to + output) = pack(gated(p.activation, low[0], high[0]), gated(p.activation, low[1], high[1]));
      } else {
        *(uint32_t*)(to + output) = pack(low[0], low[1]);
        if (output + 8 < p.outputs) *(uint32_t*)(to + output + 8) = pack(high[0], high[1]);
      }
    }
  }
}

KERNEL(expert_product_many, ExpertProduct, 128, 3) {
  if (p.weights.format == BF16) multiply_many<BF16>(p);
  if (p.weights.format == FP8) multiply_many<FP8>(p);
  if (p.weights.format == MXFP4) multiply_many<MXFP4>(p);
}
