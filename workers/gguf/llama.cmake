# Included by llama.cpp's build, to leave out what the worker never loads. If its names change, all is built again.
include_guard(GLOBAL)

# llama-cpp-2 cannot turn this library off, and it takes minutes.
set(LLAMA_BUILD_COMMON OFF)

# ggml reads GGML_CPU_ALL_VARIANTS between defining this function and calling it for each generation of CPU.
function(drover_filter_variants)
  if(GGML_ONLY_VARIANTS AND COMMAND ggml_add_cpu_backend_variant AND NOT COMMAND _ggml_add_cpu_backend_variant)
    function(ggml_add_cpu_backend_variant name)
      if(name IN_LIST GGML_ONLY_VARIANTS)
        _ggml_add_cpu_backend_variant(${ARGV})
      endif()
    endfunction()
  endif()
endfunction()
variable_watch(GGML_CPU_ALL_VARIANTS drover_filter_variants)
