// Conversions, reductions and the cache's layout.
#pragma once

typedef uint16_t bf16;

constexpr float LOG2E = 1.44269504f;
// Starts a maximum. Unlike minus infinity, it can be subtracted from minus infinity.
constexpr float LOWEST = -1e30f;

// A layer's cache is [page][keys, values][key head][PAGE tokens][head width]. A slot is page * PAGE + token.
constexpr int PAGE = 16;

INLINE size_t cache_offset(int page, bool values, int key_head, int token, int key_heads, int head_width) {
  return ((((size_t)page * 2 + values) * key_heads + key_head) * PAGE + token) * head_width;
}

INLINE float widen(bf16 x) { return __uint_as_float((uint32_t)x << 16); }
INLINE bf16 narrow(float x) { return (bf16)pack(x, 0); }

INLINE void load8(float (&x)[8], const bf16* from) {
  uint4 v = *(const uint4*)from;
  uint32_t words[4] = {v.x, v.y, v.z, v.w};
  UNROLL for (int i = 0; i < 8; i++) x[i] = widen(words[i / 2] >> i % 2 * 16);
}

INLINE void load8(float (&x)[8], const float* from) {
  float4 a = *(const float4*)from, b = *(const float4*)(from + 4);
  x[0] = a.x, x[1] = a.y, x[2] = a.z, x[3] = a.w, x[4] = b.x, x[5] = b.y, x[6] = b.z, x[7] = b.w;
}

INLINE void store8(bf16* to, const float (&x)[8]) {
  *(uint4*)to = uint4{pack(x[0], x[1]), pack(x[2], x[3]), pack(x[4], x[5]), pack(x[6], x[7])};
}

enum Activation : int { NO_ACTIVATION, SILU, GELU, SIGMOID, CLAMPED_SWIGLU };

INLINE float sigmoid(float x) { return 1 / (1 + fast_exp2(-x * LOG2E)); }

// GELU's tanh approximation is also x times a sigmoid, since (1 + tanh(y)) / 2 is the sigmoid of 2y.
INLINE float gated(Activation activation, float gate, float up) {
  float logit = gate;
  if (activation == GELU) logit = 1.59576912f * (gate + 0.044715f * gate * gate * gate);
  if (activation == SIGMOID) gate = 1;
  if (activation == CLAMPED_SWIGLU) gate = fminf(gate, 7), logit = 1.702f * gate, up = fminf(fmaxf(up, -7), 7) + 1;
  return gate * sigmoid(logit) * up;
}

enum Reduction { SUM, MAX };

template <Reduction OP>
INLINE float reduce(float a, float b) {
  return OP == SUM ? a + b : fmaxf(a, b);
}

// Over each run of `LANES` lanes. The whole warp must call it.
template <Reduction OP, int LANES = 32>
INLINE float warp_reduce(float x) {
  UNROLL for (int step = LANES / 2; step; step /= 2) x = reduce<OP>(x, shuffle(x, threadIdx.x % 32 ^ step));
  return x;
}

// The whole block must call it.
template <Reduction OP>
INLINE float block_reduce(float x) {
  __shared__ float warps[32];
  x = warp_reduce<OP>(x);
  __syncthreads();  // An earlier call's readers are done.
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = x;
  __syncthreads();
  x = warps[0];
  for (unsigned i = 1; i < blockDim.x / 32; i++) x = reduce<OP>(x, warps[i]);
  return x;
}

// How many of `values` come before this thread's own, with ties to the lower index. None may be NaN.
INLINE int rank_among(const float* values, int count) {
  float own = values[threadIdx.x];
  int rank = 0;
  for (int i = 0; i < count; i++) rank += values[i] > own || (values[i] == own && i < (int)threadIdx.x);
  return rank;
}
