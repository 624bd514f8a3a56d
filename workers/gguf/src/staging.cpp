// C names for calls in llama.cpp's `llama-ext.h`, which is C++, and which its Rust bindings leave out.
// The header is not installed, so the declarations are repeated here. A changed signature fails to link.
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

extern "C" {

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
