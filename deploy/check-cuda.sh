#!/usr/bin/env bash
# Builds the CUDA package with conda-forge's toolkit, and has it answer on the CPU. It needs micromamba, and no GPU.
# The kernels are built unoptimized and for one architecture, so use `make dist` for a package to keep.
#
# Usage: [WORKERS=safetensors] deploy/check-cuda.sh [TOOLKIT_FOLDER]    the toolkit is installed there if it is missing
# With WORKERS, it only compiles and links those.
set -euo pipefail
cd "$(dirname "$0")/.."
starter=${CARGO_TARGET_DIR:-$PWD/target}/starter
TARGET=${CARGO_TARGET_DIR:-$PWD/target}/cuda
toolkit=${1:-$TARGET/toolkit}

if [ ! -x "$toolkit/bin/nvcc" ]; then
    if ! command -v micromamba >/dev/null; then
        printf 'error: micromamba is not installed\nhint: see https://mamba.readthedocs.io\n' >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$toolkit" -c conda-forge cuda-version=13.0 cuda-nvcc-impl \
        cuda-cudart-dev cuda-cudart-static cuda-driver-dev cuda-nvrtc-dev libcublas-dev libcurand-dev
fi
toolkit=$(cd "$toolkit" && pwd)

export PATH=$toolkit/bin:$PATH
export CUDA_PATH=$toolkit CUDA_LIBRARY_PATH=$toolkit CUDAToolkit_ROOT=$toolkit
export LIBRARY_PATH=$toolkit/lib/stubs${LIBRARY_PATH:+:$LIBRARY_PATH}
export CUDA_COMPUTE_CAP=80 CMAKE_CUDA_ARCHITECTURES=80-virtual
export GGML_CUDA_FA=OFF NVCC_APPEND_FLAGS='-Xcicc -O0 -Xptxas -O0' CMAKE_CUDA_FLAGS_RELEASE='-O0 -DNDEBUG'

if [ -n "${WORKERS:-}" ]; then
    for worker in $WORKERS; do
        cargo build --release --locked --workspace --config .ci/quick.toml --target-dir "$TARGET" \
            --features "drover-worker-gguf/portable,drover-worker-$worker/cuda" --bin "drover-worker-${worker/safetensors/safetensors-cuda}"
    done
    echo "Compiled and linked in $TARGET/release: $WORKERS" >&2
    exit
fi

make starter
rm -rf "$TARGET/dist" "$TARGET/unpacked"
CARGO_TARGET_DIR=$TARGET make dist CUDA=1 MLX=0 QUICK=1
mkdir "$TARGET/unpacked"
tar -xf "$TARGET"/dist/*.tar.gz -C "$TARGET/unpacked" --strip-components 1
for model in tools-q8_0.gguf tools; do
    env -u LD_LIBRARY_PATH "$TARGET/unpacked/bin/drover" run -m "$starter/$model" --tools python --temperature 0 \
        "What is 812 * 77?" </dev/null 2>&1 | tee /dev/stderr | grep 62524 >/dev/null
done
ls -l "$TARGET"/dist >&2
