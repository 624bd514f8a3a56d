// A Gated DeltaNet, in three launches with the same arguments: convolve, keep the last inputs, and recur.
//
// A sequence's state is F32: the convolution's last inputs as [taps - 1][channels], and then the matrices as
// [value head][value width][key width]. A token's channels are its query heads, its key heads and its value heads.
#pragma once

constexpr int MAX_DELTA_WIDTH = 128;

// One sequence's tokens in the step.
struct alignas(16) Run {
  int first_token;
  int tokens;  // Zero for padding.
  int seq;
  int position;  // At zero, the state counts as zeros.
};

struct DeltaNet {
  bf16* out;         // [token][value head][value width]
  bf16* convolved;   // [token][channels]
  const bf16* mixed;  // The same, before the convolution.
  const bf16* gates;  // [token][gate_stride]: each value head's write strength, and then each one's time step.
  float* states;      // [seq][state_stride]
  const float *convolution, *rates, *biases;
  const Run* runs;
  const int* token_runs;  // Negative for padding.
  size_t state_stride;
  int gate_stride, key_heads, value_heads, key_width, value_width, taps;
};

INLINE int channels_of(const DeltaNet& p) { return 2 * p.key_heads * p.key_width + p.value_heads * p.value_width; }

// Of the run's token `index`, which is negative for one before the step.
INLINE float input_of(const DeltaNet& p, const Run& run, int index, int channel) {
  if (index >= 0) return widen(p.mixed[(size_t)(run.first_token + index) * channels_of(p) + channel]);
  return run.position ? p.states[run.seq * p.state_stride + (p.taps - 1 + index) * channels_of(p) + channel] : 0;
}

// SiLU follows, and queries and keys are scaled to length one. Grid: (tokens, all heads / 4), with a warp to a head.
KERNEL(delta_convolve, DeltaNet, 128, 1) {
  const int token = blockIdx.x, head = blockIdx.y * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (p.token_runs[token] < 0 || head >= 2 * p.key_heads + p.value_heads) return;
  const Run run = p.runs[p.token_runs[token]];
  const bool is_value = head >= 2 * p.key_heads;
  const int width = is_value ? p.value_width : p.key_width, channels = channels_of(p);
  const int first = min(head, 2 * p.key_heads) * p.key_width + max(head - 2 * p.key_heads, 0) * p.value_width;
  float x[MAX_DELTA_WIDTH / 32] = {}, squares = 0;
  UNROLL for (int i = 0; i < MAX_DELTA_WIDTH / 32; i++) {
    if (i * 32 + lane >= width) continue;
    const int channel = first + i * 32 + lane, oldest = token - run.first_token - (p.taps - 1);
    for (int tap = 0; tap < p.taps; tap++) x[i] += input_of(p, run, oldest + tap, channel) * p.convolution[tap * channels + channel];
    x[i] *= sigmoid(x[i]);
    squares += x[i] * x[i];
  }
  const float factor = is_value ? 1 : rsqrtf(warp_reduce<SUM>(squares) + 1e-6f);
  UNROLL for (int i = 0; i < MAX_DELTA_WIDTH / 32; i++) {
    if (i * 32 + lane < width) p.convolved[(size_t)token * channels + first + i * 32 + lane] = narrow(x[i] * factor);
  }
}

// Each is read before it is replaced, since the inputs only move towards the start. Grid: (runs, channels / 256).
KERNEL(delta_keep, DeltaNet, 256, 1) {
  const Run run = p.runs[blockIdx.x];
  const int channel = blockIdx.y * 256 + threadIdx.x;
  if (run.tokens == 0 || channel >= channels_of(p)) return;
  for (int i = 0; i < p.taps - 1; i++) {
    p.states[run.seq * p.state_stride + i * channels_of(p) + channel] = input_of(p, run, run.tokens - (p.taps - 1) + i, channel);
  }
}

// A value's column of the matrix depends on no other, so eight lanes keep it in registers through all of a run's tokens.
// Grid: (runs, value heads * parts of 16 columns).
KERNEL(delta_recur, DeltaNet, 128, 4) {
  const Run run = p.runs[blockIdx.x];
  const int parts = (p.value_width + 15) / 16, head = blockIdx.y / parts, column = blockIdx.y % parts * 16 + threadIdx.x / 8;
  // Widths are multiples of 8, so a warp's four columns are all within the head or all past it.
  if (run.tokens == 0 || column >= p.value_width) return;
  const int channels = channels_of(p), key_head = head / (p.value_heads / p.key_heads), own = threadIdx.x % 8 * 8;
  float* state = p.states + run.seq * p.state_stride + (p.taps - 1) * channels +
                 ((size_t)head * p.value_width + column) * p.key_width + own;
  const bool has[2] = {own < p.key_width, 64 + own < p.key_width};
  float cells[2][8] = {};
  UNROLL for (int part = 0; part < 2; part++) {
    if (has[part] && run.position) load8(cells[part], state + part * 64);
  }

  const float rate = p.rates[head] * LOG2E, bias = p.biases[head], scale = rsqrtf((float)p.key_width);
  for (size_t token = run.first_token; token < (size_t)run.first_token + run.tokens; token++) {
    const bf16 *row = p.convolved + token * channels, *gates = p.gates + token * p.gate_stride + head;
    float query[2][8] = {}, key[2][8] = {}, held = 0, read = 0;
    UNROLL for (int part = 0; part < 2; part++) {
      if (!has[part]) continue;
      load8(query[part], row + key_head * p.key_width + part * 64 + own);
      load8(key[part], row + (p.key_heads + key_head) * p.key_width + part * 64 + own);
    }
    const float value = widen(row[2 * p.key_heads * p.key_width + head * p.value_width + column]);
    const float time = widen(gates[p.value_heads]) + bias;
    const float fade = fast_exp2(rate * (fmaxf(time, 0) + log1pf(fast_exp2(-fabsf(time) * LOG2E))));
    UNROLL for (int i = 0; i < 16; i++) held += (cells[i / 8][i % 8] *= fade) * key[i / 8][i % 8];
    const float change = (value - warp_reduce<SUM, 8>(held)) * sigmoid(widen(gates[0]));
    UNROLL for (int i = 0; i < 16; i++) read += (cells[i / 8][i % 8] += change * key[i / 8][i % 8]) * query[i / 8][i % 8];
    read = warp_reduce<SUM, 8>(read);
    if (own == 0) p.out[(token * p.value_heads + head) * p.value_width + column] = narrow(read * scale);
  }
  UNROLL for (int i = 0; i < 16; i++) {
    if (has[i / 8]) state[i / 8 * 64 + i % 8] = cells[i / 8][i % 8];
  }
}
