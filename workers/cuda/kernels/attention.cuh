// Causal attention over the paged cache, for prompts and decoding in one launch.
//
// The host cuts each sequence's new tokens into tiles. A block takes one tile and one key head. Its rows are the
// tile's tokens times the query heads that share that key head, so the cache is read once for all of them. It walks
// the keys a block at a time with an online softmax, as FlashAttention does, and fetches the next block meanwhile.
//
// Where the tiles are too few to fill the GPU, the host splits a tile's keys among several blocks. Each then leaves a
// partial result with its log-sum-exp, and `merge_splits` weighs them together.
#pragma once

struct alignas(16) AttentionTile {
  int first_token;  // In the batch.
  int tokens;       // Zero for padding.
  int position;     // Of the first token, in its sequence.
  int table;        // Where the sequence's pages start in `page_tables`.
  int split, splits;
  int partial;  // This split's first row of `partials`.
  int ahead;    // In a bidirectional step, the keys before this are seen from earlier tokens too. Otherwise zero.
};

struct Attention {
  bf16* out;             // [token][head][head width]
  float* partials;       // [row][head][head width]
  float* partial_lse;    // [row][head], in base 2
  const bf16* qkv;       // As `rope_write` leaves it.
  const bf16* cache;
  const float* sinks;    // [head], optional. A sink is one more key, with this score and a value of zero.
  const AttentionTile* tiles;
  const int* page_tables;
  int table_stride;  // From one page of a sequence to the next.
  int row_heads;     // Of a token in `qkv`.
  int heads, key_heads, head_width;
  int window;  // The keys that a token sees, its own included.
  float scale;
};

// `WIDTH` is the head's width, or more: the rest is zeros. A block of `KEYS` keys is fetched at a time.
//
// A warp takes 16 rows. A head of 512 does not fit a warp's registers, so two `SHARERS` take the same rows and half of
// the output's columns each, and the queries stay in shared memory.
template <int WIDTH, int KEYS, int SHARERS>
INLINE void attend(const Attention& p) {
  constexpr int STRIDE = WIDTH + 8;  // The padding spreads a matrix's rows over all banks.
  constexpr int BLOCK = KEYS * STRIDE, COLUMNS = WIDTH / SHARERS, ROWS = 64 / SHARERS;
  const AttentionTile tile = p.tiles[blockIdx.y];
  if (tile.tokens == 0) return;

  const int key_head = blockIdx.x, group = p.heads / p.key_heads, rows = tile.tokens * group;
  // In decoding only the first warp has rows. Rotating spreads those over a multiprocessor's four tensor cores.
  const int warp = (threadIdx.x / 32 + blockIdx.x + blockIdx.y) % 4, lane = threadIdx.x % 32;
  const int first_row = warp / SHARERS * 16, first_column = warp % SHARERS * COLUMNS, pair = lane % 4 * 2;
  auto head_of = [&](int row) { return key_head * group + row % group; };
  auto query_of = [&](int row) {
    size_t token = tile.first_token + row / group;
    return p.qkv + (token * p.row_heads + head_of(row)) * p.head_width;
  };

  // Some row sees each key from `first_key` up to `end_key`. This split takes its share of their blocks.
  const int first_key = max(0, tile.position + 1 - p.window), end_key = max(tile.position + tile.tokens, tile.ahead);
  const int blocks = (end_key + KEYS - 1) / KEYS - first_key / KEYS;
  const int first_block = first_key / KEYS + blocks * tile.split / tile.splits;
  const int end_block = first_key / KEYS + blocks * (tile.split + 1) / tile.splits;

  // A warp fetches a quarter of a block, which lies in one page. Keys that no row sees become zeros, because their
  // memory may hold NaN.
  const unsigned own_offset = threadIdx.x % 32 * 8;
  auto fetch = [&](int block) {
    const int key = block * KEYS + warp * (KEYS / 4);
    const bool is_seen = key < end_key && key + KEYS / 4 > first_key;
    const int page = is_seen ? p.page_tables[(tile.table + key / PAGE) * p.table_stride] : 0;
    const bf16* keys = p.cache + cache_offset(page, false, key_head, key % PAGE, p.key_heads, p.head_width);
    const bf16* values = keys + p.key_heads * PAGE * p.head_width;
    bf16* to = dynamic_shared() + block % 2 * 2 * BLOCK + warp * (KEYS / 4) * STRIDE;
    if (p.head_width == WIDTH && key >= first_key && key + KEYS / 4 <= end_key) {
      // Nearly every quarter is whole. Spelled like this, each copy's addresses are the first's plus a constant.
      const bf16* own_keys = keys + own_offset;
      const bf16* own_values = values + own_offset;
      bf16* own_to = to + own_offset + own_offset / WIDTH * (STRIDE - WIDTH);
      UNROLL for (int at = 0; at < KEYS / 4 * WIDTH; at += 32 * 8) {
        const int rows_on = WIDTH == 96 ? (own_offset % WIDTH + at) / WIDTH : at / WIDTH;
        copy_async(own_to + at + rows_on * (STRIDE - WIDTH), own_keys + at, true);
        copy_async(own_to + at + rows_on * (STRIDE - WIDTH) + BLOCK, own_values + at, true);
      }
    } else {
      for (unsigned at = own_offset; at < KEYS / 4 * WIDTH; at += 32 * 8) {
        const int row = at / WIDTH, column = at % WIDTH;
        const bool valid = key + row >= first_key && key + row < end_key && column < p.head_width;
        copy_async(to + row * STRIDE + column, keys + row * p.head_width + column, valid);
        copy_async(to + row * STRIDE + column + BLOCK, values + row * p.head_width + column, valid);
      }
    }
    copy_commit();
  };

  bf16* shared_queries = dynamic_shared() + 4 * BLOCK;
  if (first_block < end_block) {
    if constexpr (SHARERS > 1) {
      for (int at = threadIdx.x * 8; at < ROWS * WIDTH; at += 128 * 8) {
        const int row = at / WIDTH, column = at % WIDTH;
        const bf16* from = query_of(min(row, rows - 1)) + column;
        copy_async(shared_queries + row * STRIDE + column, from, column < p.head_width);
      }
    }
    fetch(first_block);
  }

  // A thread holds two columns in every eight, of rows lane / 4 (h = 0) and lane / 4 + 8 (h = 1).
  uint32_t queries[SHARERS > 1 ? 1 : WIDTH / 16][4];
  float out[COLUMNS / 8][4] = {}, top[2], sum[2];
  int position[2];
  UNROLL for (int h = 0; h < 2; h++) {
    const int row = min(first_row + h * 8 + lane / 4, rows - 1);
    position[h] = tile.position + row / group;
    if constexpr (SHARERS == 1) {
      const bf16* from = query_of(row) + pair;
      UNROLL for (int i = 0; i < WIDTH / 8; i++) {
        queries[i / 2][i % 2 * 2 + h] = i * 8 < p.head_width ? *(const uint32_t*)(from + i * 8) : 0;
      }
    }
    const bool has_sink = p.sinks && tile.split == 0;
    top[h] = has_sink ? p.sinks[head_of(row)] * LOG2E : LOWEST;
    sum[h] = has_sink && pair == 0;
  }

  const float scale = p.scale * LOG2E;
  for (int block = first_block; block < end_block; block++) {
    copy_wait<0>();
    __syncthreads();  // This block has arrived, and nobody still reads the other buffer.
    if (block + 1 < end_block) fetch(block + 1);
    if (first_row >= rows) continue;
    const bf16* buffer = dynamic_shared() + block % 2 * 2 * BLOCK;

    float scores[KEYS / 8][4] = {};
    uint32_t b[4];
    const bf16* keys = buffer + (lane % 8 + lane / 16 * 8) * STRIDE + lane / 8 % 2 * 8;
    UNROLL for (int i = 0; i < WIDTH / 16; i++) {
      uint32_t(&query)[4] = queries[SHARERS > 1 ? 0 : i];
      if constexpr (SHARERS > 1) {
        load_matrices<false>(query, shared_queries + (first_row + lane % 16) * STRIDE + lane / 16 * 8 + i * 16);
      }
      UNROLL for (int j = 0; j < KEYS / 16; j++) {
        load_matrices<false>(b, keys + j * 16 * STRIDE + i * 16);
        mma(scores[2 * j], query, b[0], b[1]);
        mma(scores[2 * j + 1], query, b[2], b[3]);
      }
    }

    // Only blocks at the diagonal or at the window's edge need a mask.
    if ((block + 1) * KEYS > tile.position + 1 || block * KEYS < end_key - p.window) {
      UNROLL for (int j = 0; j < KEYS / 8; j++) {
        UNROLL for (int e = 0; e < 4; e++) {
          const int key = block * KEYS + j * 8 + pair + e % 2, age = position[e / 2] - key;
          if ((age < 0 && key >= tile.ahead) || age >= p.window) scores[j][e] = -INFINITY;
        }
      }
    }

    UNROLL for (int h = 0; h < 2; h++) {
      float best = -INFINITY;
      UNROLL for (int j = 0; j < KEYS / 8; j++) best = fmaxf(best, fmaxf(scores[j][2 * h], scores[j][2 * h + 1]));
      best = fmaxf(top[h], warp_reduce<MAX, 4>(best) * scale);
      // Late in a long context, few blocks raise a row's maximum.
      if (best > top[h]) {
        const float fade = fast_exp2(top[h] - best);
        top[h] = best, sum[h] *= fade;
        UNROLL for (int i = 0; i < COLUMNS / 8; i++) out[i][2 * h] *= fade, out[i][2 * h + 1] *= fade;
      }
      UNROLL for (int e = 2 * h; e < 2 * h + 2; e++) {
        UNROLL for (int j = 0; j < KEYS / 8; j++) sum[h] += scores[j][e] = fast_exp2(scores[j][e] * scale - best);
      }
    }

    const bf16* values = buffer + BLOCK + lane % 16 * STRIDE + lane / 16 * 8 + first_column;
    UNROLL for (int j = 0; j < KEYS / 16; j++) {
      const float *left = scores[2 * j], *right = scores[2 * j + 1];  // Two results side by side form one operand.
      const uint32_t weights[4] = {pack(left[0], left[1]), pack(left[2], left[3]), pack(right[0], right[1]),
                                   pack(right[2], right[3])};
      UNROLL for (int i = 0; i < COLUMNS / 16; i++) {
        load_matrices<true>(b, values + j * 16 * STRIDE + i * 16);
        mma(out[2 * i], weights, b[0], b[1]);
        mma(out[2 * i + 1], weights, b[2], b[3]);
      }
    }
  }

  if (first_row >= rows) return;
  const bool is_split = tile.splits > 1;
  UNROLL for (int h = 0; h < 2; h++) {
    // A split may hold no key that this row sees.
    const float total = warp_reduce<SUM, 4>(sum[h]), factor = total > 0 ? 1 / total : 0;
    const int row = first_row + h * 8 + lane / 4;
    if (row >= rows) continue;
    const size_t at = (size_t)((is_split ? tile.partial : tile.first_token) + row / group) * p.heads + head_of(row);
    if (is_split && first_column + pair == 0) p.partial_lse[at] = top[h] + log2f(total);
    UNROLL for (int i = 0; i < COLUMNS / 8; i++) {
      const int column = first_column + i * 8 + pair;
      if (column >= p.head_width) continue;
      const float x = out[i][2 * h] * factor, y = out[i][2 * h + 1] * factor;
      if (is_split) {
        *(float2*)(p.partials + at * p.head_width + column) = float2{x, y};
      } else {
        *(uint32_t*)(p.out + at * p.head_width + column) = pack(x, y);
      }
    }
  }
}

// Grid: (key heads, tiles). The largest takes 98 KiB of shared memory, and the smallest GPUs allow 99.
KERNEL(attention_64, Attention, 128, 3) { attend<64, 64, 1>(p); }
KERNEL(attention_96, Attention, 128, 3) { attend<96, 64, 1>(p); }
KERNEL(attention_128, Attention, 128, 3) { attend<128, 64, 1>(p); }
KERNEL(attention_256, Attention, 128, 2) { attend<256, 32, 1>(p); }
KERNEL(attention_512, Attention, 128, 2) { attend<512, 16, 2>(p); }

// One token whose keys were split.
struct alignas(16) SplitToken {
  int token;
  int splits;   // At most 32. Zero for padding.
  int partial;  // Its row in the first split.
  int stride;   // From there to its row in the next.
};

struct MergeSplits {
  bf16* out;
  const float *partials, *partial_lse;
  const SplitToken* tokens;
  int heads, head_width;
};

// Grid: (split tokens, heads / 4), with a warp to a head.
KERNEL(merge_splits, MergeSplits, 128, 1) {
  const SplitToken own = p.tokens[blockIdx.x];
  const int head = blockIdx.y * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (own.splits == 0 || head >= p.heads) return;
  auto row_of = [&](int split) { return (size_t)(own.partial + split * own.stride) * p.heads + head; };
  const float lse = lane < own.splits ? p.partial_lse[row_of(lane)] : -INFINITY;
  float weight = fast_exp2(lse - warp_reduce<MAX>(lse));
  weight /= warp_reduce<SUM>(weight);

  for (int start = 0; start < p.head_width; start += 32 * 4) {
    const int column = start + lane * 4;
    float4 total = {};
    // Eight loads are in flight at a time.
    for (int first = 0; first < own.splits; first += 8) {
      float4 parts[8] = {};
      UNROLL for (int i = 0; i < 8; i++) {
        if (first + i < own.splits && column < p.head_width) {
          parts[i] = *(const float4*)(p.partials + row_of(first + i) * p.head_width + column);
        }
      }
      UNROLL for (int i = 0; i < 8; i++) {
        const float w = shuffle(weight, first + i);
        total.x += w * parts[i].x, total.y += w * parts[i].y, total.z += w * parts[i].z, total.w += w * parts[i].w;
      }
    }
    if (column < p.head_width) {
      bf16* to = p.out + ((size_t)own.token * p.heads + head) * p.head_width + column;
      *(uint2*)to = uint2{pack(total.x, total.y), pack(total.z, total.w)};
    }
  }
}
