#!/usr/bin/env bash
# conda-forge compiles llama.cpp for the oldest x86 processors, without AVX. This makes FOLDER/llama-server: the same
# server on a ggml compiled for this processor, and without the BLAS library, which is slower than that.
#
# Usage: bench/native-peer.sh LLAMA_SERVER FOLDER
set -euo pipefail
server=$(realpath "$1")
mkdir -p "$2/source/src"
cd "$2"

# This crate carries the ggml nearest to that of the pinned server, with the same interface.
touch source/src/lib.rs
printf '[workspace]\n[package]\nname = "source"\nedition = "2024"\n[dependencies]\nllama-cpp-sys-2 = "=0.1.147"\n' >source/Cargo.toml
(cd source && cargo vendor --quiet >/dev/null)
printf 'cmake_minimum_required(VERSION 3.14)\nproject(peer)\nadd_subdirectory(vendor/llama-cpp-sys-2/llama.cpp/ggml ggml)\n' >source/CMakeLists.txt
cmake -S source -B build -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DGGML_NATIVE=ON -DGGML_LLAMAFILE=ON \
    -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$PWD/lib" >/dev/null
cmake --build build --parallel "$(nproc)" >/dev/null

printf '#!/usr/bin/env bash\nLD_PRELOAD=%q exec %q "$@"\n' "$PWD/lib/libggml-base.so:$PWD/lib/libggml-cpu.so:$PWD/lib/libggml.so" "$server" >llama-server
chmod +x llama-server
