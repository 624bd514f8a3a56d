#!/usr/bin/env bash
# Builds the current llama-server and llama-quantize for this machine, and prints the first's path. It needs cmake, and no network.
#
# The default build is for the CPU, or on a Mac for Metal.
# Usage: bench/build-peer.sh FOLDER cuda|default    FOLDER holds the source, from `deploy/setup.sh peer_source`
set -euo pipefail
folder=$(cd "${1:?give the folder}" && pwd)
build=$folder/${2:?give cuda or default}
if [ ! -x "$build/bin/llama-server" ] || [ ! -x "$build/bin/llama-quantize" ]; then
    options=(-DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF)
    options+=(-DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF)
    [ "$2" != cuda ] || options+=(-DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=native)
    cmake -S "$folder/source" -B "$build" "${options[@]}" >&2
    cmake --build "$build" --target llama-server llama-quantize --parallel "$(getconf _NPROCESSORS_ONLN)" >&2
fi
echo "$build/bin/llama-server"
