// Which experts each token passes through. Choice c is the (c % chosen)th of token c / chosen.
#pragma once

constexpr int MAX_EXPERTS = 1024;

struct Route {
  int* choices;  // The expert of each, or -1 for padding.
  float* weights;
  const float* logits;  // [token][stride]
  const int* slots;     // Negative for padding.
  const float *biases, *scales;  // [expert], optional. Of its logit, and of its weight.
  int stride, experts, chosen;
  int normalized;  // The softmax is over the chosen alone.
};

// Grid: tokens, with a thread to an expert.
KERNEL(route, Route, MAX_EXPERTS, 1) {
  __shared__ float logits[MAX_EXPERTS];
  const int expert = threadIdx.x;
  const size_t first = (size_t)blockIdx.x * p.chosen;
  if (p.slots[blockIdx.x] < 0) {
    if (expert < p.chosen) p.choices[first + expert] = -1;
    return;
  }
  // fmaxf drops NaN, so that every rank is taken whatever the input.
  float logit = -INFINITY;
  if (expert < p.experts) {
    logit = fmaxf(p.logits[(size_t)blockIdx.x * p.stride + expert] + (p.biases ? p.biases[expert] : 0), LOWEST);
  }
  logits[expert] = logit;
  const float weight = fast_exp2((logit - block_reduce<MAX>(logit)) * LOG2E);
  const int rank = rank_among(logits, p.experts);
  const float total = block_reduce<SUM>(rank < p.chosen || !p.normalized ? weight : 0);
  if (rank >= p.chosen) return;
  p.choices[first + rank] = expert;
  p.weights[first + rank] = weight / total * (p.scales ? p.scales[expert] : 1);
}

// Some of the choices that fell on one expert.
struct alignas(16) ExpertTile {
  int expert;
  int first;  // In `order`.
  int rows;   // Zero for padding.
};

struct GroupChoices {
  int* order;  // The choices, expert by expert.
  ExpertTile* tiles;
  const int* choices;
  int count, experts;
  int tile_rows, tile_count;
};

// A counting sort in one block, of at least a thread to an expert. The order within an expert varies from run to run,
// which changes no result.
KERNEL(group_choices, GroupChoices, MAX_EXPERTS, 1) {
  __shared__ int counts[MAX_EXPERTS], next[MAX_EXPERTS], tiles_used;
  const int expert = threadIdx.x;
  counts[expert] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < p.count; i += blockDim.x) {
    if (p.choices[i] >= 0) atomicAdd(&counts[p.choices[i]], 1);
  }
  __syncthreads();
  if (expert < p.experts) {
    // `tile_rows` is a power of two, and a division here would be most of the kernel's time.
    const int shift = __ffs(p.tile_rows) - 1;
    int first = 0, tile = 0;
    for (int i = 0; i < expert; i++) first += counts[i], tile += (counts[i] + p.tile_rows - 1) >> shift;
    next[expert] = first;
    for (int done = 0; done < counts[expert]; done += p.tile_rows) {
      p.tiles[tile++] = ExpertTile{expert, first + done, min(p.tile_rows, counts[expert] - done)};
    }
    if (expert == p.experts - 1) tiles_used = tile;
  }
  __syncthreads();
  for (int i = tiles_used + threadIdx.x; i < p.tile_count; i += blockDim.x) p.tiles[i] = ExpertTile{0, 0, 0};
  for (int i = threadIdx.x; i < p.count; i += blockDim.x) {
    if (p.choices[i] >= 0) p.order[atomicAdd(&next[p.choices[i]], 1)] = i;
  }
}

struct MixExperts {
  bf16* out;
  const bf16* outputs;  // [choice][width]
  const int* choices;
  const float* weights;
  int chosen, width;
};

// Sums each token's outputs by their weights. Grid: (tokens, parts of a row).
KERNEL(mix_experts, MixExperts, 256, 1) {
  const int column = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
  const size_t first = (size_t)blockIdx.x * p.chosen;
  if (column >= p.width || p.choices[first] < 0) return;
  float total[8] = {}, x[8];
  for (size_t choice = first; choice < first + p.chosen; choice++) {
    load8(x, p.outputs + choice * p.width + column);
    UNROLL for (int i = 0; i < 8; i++) total[i] += p.weights[choice] * x[i];
  }
  store8(p.out + (size_t)blockIdx.x * p.width + column, total);
}
