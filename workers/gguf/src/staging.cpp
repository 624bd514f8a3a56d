// C names for calls in llama.cpp's `llama-ext.h` and `mtmd.h` that are C++, and that its Rust bindings leave out.
// The headers are not installed, so the declarations are repeated here. A changed signature fails to link.
#include <cstddef>
#include <map>

struct llama_context;
struct ggml_backend_buffer_type;

struct llama_memory_breakdown_data {
  size_t model, context, compute;
};

std::map<ggml_backend_buffer_type*, llama_memory_breakdown_data> llama_get_memory_breakdown(const llama_context*);
void llama_set_embeddings_nextn(llama_context*, bool on, bool outputs_only);
float* llama_get_embeddings_nextn_ith(llama_context*, int index);

struct ggml_backend_device;

// Passed on as bytes. `projector.rs` asserts its size.
struct mtmd_context_params {
  void* fields[12];
};

struct mtmd_memory_usage {
  std::map<ggml_backend_device*, size_t> bytes;
  int most_tokens;
  bool is_bidirectional;
};

mtmd_memory_usage mtmd_get_memory_usage(const char* path, mtmd_context_params);

struct Needs {
  size_t bytes, most_tokens;
  bool is_bidirectional;
};

extern "C" {

Needs drover_measure_projector(const char* path, const mtmd_context_params* parameters) {
  const auto usage = mtmd_get_memory_usage(path, *parameters);
  Needs needs = {0, usage.most_tokens > 0 ? size_t(usage.most_tokens) : 0, usage.is_bidirectional};
  for (const auto& device : usage.bytes) needs.bytes += device.second;
  return needs;
}

void drover_measure(const llama_context* context, size_t* cache, size_t* scratch) {
  for (const auto& buffers : llama_get_memory_breakdown(context)) {
    *cache += buffers.second.context;
    *scratch += buffers.second.compute;
  }
}

void drover_keep_hidden(llama_context* context, bool outputs_only) {
  llama_set_embeddings_nextn(context, true, outputs_only);
}

const float* drover_hidden(llama_context* context, int index) { return llama_get_embeddings_nextn_ith(context, index); }

}  // extern "C"
