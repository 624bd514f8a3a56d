// Kernels that take each row by itself. A thread takes eight numbers at a time.
#pragma once

// Where a thread's numbers start in row blockIdx.x, when blockIdx.y divides the row.
INLINE int own_column() { return (blockIdx.y * blockDim.x + threadIdx.x) * 8; }

struct Gather {
  bf16* out;
  const bf16* table;
  const int* indices;
  int width;
  float scale;
};

// out[i] = table[indices[i]] * scale
KERNEL(gather, Gather, 256, 1) {
  int column = own_column();
  if (column >= p.width) return;
  float x[8];
  load8(x, p.table + (size_t)p.indices[blockIdx.x] * p.width + column);
  UNROLL for (int i = 0; i < 8; i++) x[i] *= p.scale;
  store8(p.out + (size_t)blockIdx.x * p.width + column, x);
}

struct AddBias {
  bf16* rows;
  const float* bias;
  int width;
};

KERNEL(add_bias, AddBias, 256, 1) {
  int column = own_column();
  if (column >= p.width) return;
  bf16* own = p.rows + (size_t)blockIdx.x * p.width + column;
  float x[8], bias[8];
  load8(x, own);
  load8(bias, p.bias + column);
  UNROLL for (int i = 0; i < 8; i++) x[i] += bias[i];
  store8(own, x);
}

struct Gate {
  bf16* out;
  const bf16* gate_up;  // [row][gate, up][width]
  int width;
  Activation activation;
};

// out = activation(gate) * up
KERNEL(gate, Gate, 256, 1) {
  int column = own_column();
  if (column >= p.width) return;
  size_t row = (size_t)blockIdx.x * p.width;
  float gates[8], ups[8];
  load8(gates, p.gate_up + 2 * row + column);
  load8(ups, p.gate_up + 2 * row + p.width + column);
  UNROLL for (int i = 0; i < 8; i++) ups[i] = gated(p.activation, gates[i], ups[i]);
  store8(p.out + row + column, ups);
}

struct Multiply {
  bf16* out;  // [row][width]. It may be `rows`.
  const bf16* rows;
  const bf16* gates;  // Optional.
  int stride, gate_stride, width;
  int has_one_gate;  // For the whole row.
  Activation activation;
  float scale;
};

// out = rows * scale * activation(gates)
KERNEL(multiply, Multiply, 256, 1) {
  int column = own_column();
  if (column >= p.width) return;
  float x[8], gates[8];
  load8(x, p.rows + (size_t)blockIdx.x * p.stride + column);
  if (p.gates) {
    load8(gates, p.gates + (size_t)blockIdx.x * p.gate_stride + (p.has_one_gate ? 0 : column));
    UNROLL for (int i = 0; i < 8; i++) x[i] = gated(p.activation, p.has_one_gate ? gates[0] : gates[i], x[i]);
  }
  UNROLL for (int i = 0; i < 8; i++) x[i] *= p.scale;
  store8(p.out + (size_t)blockIdx.x * p.width + column, x);
}

struct CapLogits {
  float* logits;
  int width;
  float cap;
};

// x = cap * tanh(x / cap)
KERNEL(cap_logits, CapLogits, 256, 1) {
  int column = own_column();
  if (column >= p.width) return;
  float* own = p.logits + (size_t)blockIdx.x * p.width + column;
  UNROLL for (int i = 0; i < 8; i++) own[i] = p.cap * tanhf(own[i] / p.cap);
}

struct AddNorm {
  bf16* out;  // Optional, with `scale`.
  bf16* rows;
  const bf16* delta;  // Optional.
  const float* scale;
  int width;
  float epsilon;
};

// rows += delta; out = RMSNorm(rows). A block holds its whole row in registers, at most 16 numbers to a thread.
KERNEL(add_norm, AddNorm, 1024, 1) {
  size_t row = (size_t)blockIdx.x * p.width;
  float x[2][8], scale[2][8], squares = 0;
  UNROLL for (int part = 0; part < 2; part++) {
    int column = (part * blockDim.x + threadIdx.x) * 8;
    if (column >= p.width) continue;
    load8(x[part], p.rows + row + column);
    if (p.out) load8(scale[part], p.scale + column);
    if (p.delta) {
      float delta[8];
      load8(delta, p.delta + row + column);
      UNROLL for (int i = 0; i < 8; i++) x[part][i] += delta[i];
      store8(p.rows + row + column, x[part]);
    }
    UNROLL for (int i = 0; i < 8; i++) squares += x[part][i] * x[part][i];
  }
  if (!p.out) return;
  float factor = rsqrtf(block_reduce<SUM>(squares) / p.width + p.epsilon);
  UNROLL for (int part = 0; part < 2; part++) {
    int column = (part * blockDim.x + threadIdx.x) * 8;
    if (column >= p.width) continue;
    UNROLL for (int i = 0; i < 8; i++) x[part][i] *= factor * scale[part][i];
    store8(p.out + row + column, x[part]);
  }
}
