// What lies between a layer's projection and its attention: the heads' norms, RoPE, and the write to the cache.
#pragma once

struct RopeWrite {
  bf16* qkv;  // [token][query heads, key heads, value heads][head width]
  bf16* cache;
  const float *query_norm, *key_norm, *value_norm;  // Optional.
  // Each pair's angle per position, in units of 2^-64 turns. Whole turns then overflow away, so that an angle is as
  // exact at position one million as at position one.
  const uint64_t* frequencies;
  const int* axes;       // For each pair, which of a token's positions it turns with.
  const int* positions;  // [token][4]
  const int* slots;  // Negative for padding.
  int heads, key_heads, head_width;  // A layer that reads another's cache has no key heads.
  int pairs;  // Number i turns with number i + pairs. Those past 2 * pairs do not turn.
  float epsilon, magnitude;
};

// Queries change in place. Keys and values go to the cache. Grid: (tokens, all heads / 4), with a warp to a head.
KERNEL(rope_write, RopeWrite, 128, 1) {
  int token = blockIdx.x, head = blockIdx.y * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  int slot = p.slots[token], all_heads = p.heads + 2 * p.key_heads;
  if (head >= all_heads || slot < 0) return;
  bool is_query = head < p.heads, is_value = head >= p.heads + p.key_heads;
  bf16* from = p.qkv + ((size_t)token * all_heads + head) * p.head_width;
  bf16* to = from;
  if (!is_query) {
    int key_head = (head - p.heads) % p.key_heads;
    to = p.cache + cache_offset(slot / PAGE, is_value, key_head, slot % PAGE, p.key_heads, p.head_width);
  }
  const float* norm = is_query ? p.query_norm : is_value ? p.value_norm : p.key_norm;
  if (is_value && !norm) {
    for (int i = lane * 8; i < p.head_width; i += 32 * 8) *(uint4*)(to + i) = *(const uint4*)(from + i);
    return;
  }

  float factor = 1;
  if (norm) {
    float squares = 0;
    for (int i = lane; i < p.head_width; i += 32) squares += widen(from[i]) * widen(from[i]);
    factor = rsqrtf(warp_reduce<SUM>(squares) / p.head_width + p.epsilon);
  }
  auto normed = [&](int i) { return widen(from[i]) * (norm ? factor * norm[i] : 1); };

  constexpr float RADIANS_PER_UNIT = 6.28318531f / 4294967296.0f;
  const int pairs = is_value ? 0 : p.pairs;
  for (int i = lane; i < pairs; i += 32) {
    float a = normed(i) * p.magnitude, b = normed(pairs + i) * p.magnitude, sine, cosine;
    uint64_t position = p.positions[token * 4 + p.axes[i]];
    fast_sincos((int32_t)(p.frequencies[i] * position >> 32) * RADIANS_PER_UNIT, sine, cosine);
    to[i] = narrow(a * cosine - b * sine);
    to[pairs + i] = narrow(b * cosine + a * sine);
  }
  for (int i = 2 * pairs + lane; i < p.head_width; i += 32) to[i] = narrow(normed(i));
}
