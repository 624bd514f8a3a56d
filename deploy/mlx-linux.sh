#!/usr/bin/env bash
# Lets mlx-rs build on Linux, against Apple's own CPU build of MLX. `make build` runs this when needed.
#
# The build script of mlx-sys assumes macOS. This does its work instead, and writes FOLDER/cargo.toml, which
# tells Cargo to use the result:  cargo --config FOLDER/cargo.toml build --features drover-worker-mlx/mlx
#
# Usage: deploy/mlx-linux.sh FOLDER [PYTHON]    needs cargo, c++, bindgen, and a Python with pip
#        deploy/mlx-linux.sh --supported        succeeds if there is a build of MLX for this machine
set -euo pipefail

if [ "${1:?give a folder}" = --supported ]; then
    glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null)
    [[ $(uname -m) =~ ^(x86_64|aarch64)$ ]] && printf '2.35\n%s\n' "${glibc#glibc }" | sort -CV
    exit
fi

mkdir -p "$1"
out=$(cd "$1" && pwd)
python=${2:-python3}
stamp=$(cksum <"$0")
cd "$(dirname "$0")/.."

host=$(rustc -vV | sed -n 's/^host: //p')
source=$(cargo metadata --format-version 1 --filter-platform "$host" --features drover-worker-mlx/mlx |
    "$python" -c 'import json, sys
print(next(p["manifest_path"] for p in json.load(sys.stdin)["packages"] if p["name"] == "mlx-sys"))')
source=$(dirname "$source")/src/mlx-c
stamp="# $stamp $source $out"
[ "$(head -n 1 "$out/cargo.toml" 2>/dev/null)" != "$stamp" ] || exit 0

version=$(sed -n 's/.*GIT_TAG v\([0-9.]*\).*/\1/p' "$source/CMakeLists.txt")
echo "Installing MLX $version, and compiling its C interface" >&2
"$python" -m pip install --quiet --disable-pip-version-check --no-deps --upgrade \
    --target "$out" "mlx-cpu==$version"

# mlx-c declares its half types only on Arm.
cat >"$out/bindings.h" <<'END'
#ifndef __aarch64__
#define HAS_FLOAT16
#define HAS_BFLOAT16
#ifdef __cplusplus
#include <mlx/types/half_types.h>
using mlx::core::bfloat16_t;
using mlx::core::float16_t;
#else
typedef unsigned short bfloat16_t;
typedef unsigned short float16_t;
#endif
#endif
END

# One translation unit, so that MLX's headers are parsed once.
{
    cat "$out/bindings.h" - <<'END'
#if __has_include(<format>)
#include <format>
#else
// Before GCC 13. It only words the errors of MLX's own file readers, which Drover does not use.
namespace std { template <class... Values> const char* format(const char* text, Values&&...) { return text; } }
#endif
END
    sed -n 's|^ *[$]{CMAKE_CURRENT_LIST_DIR}/\(mlx/c/.*\.cpp\).*|#include "\1"|p' "$source/CMakeLists.txt"
} >"$out/mlxc.cpp"
c++ -std=c++20 -fPIC -w -I "$source" -I "$out/mlx/include" -c "$out/mlxc.cpp" -o "$out/mlxc.o"
ar rcs "$out/libmlxc.a" "$out/mlxc.o"

printf '#include "%s"\n' "$source"/mlx/c/*.h >>"$out/bindings.h"
options=(--allowlist-function '_?mlx_.*' --allowlist-type 'mlx_.*' --no-layout-tests --no-doc-comments)
[[ $host == aarch64* ]] || options+=(--new-type-alias float16_t --with-derive-default)
# The default since bindgen 0.61.
[[ $(bindgen --help) != *' --size_t-is-usize'* ]] || options+=(--size_t-is-usize)
# bindgen would take the target folder for a target triple.
env -u TARGET bindgen "${options[@]}" --output "$out/bindings.rs" "$out/bindings.h" -- -I "$source"

cat >"$out/cargo.toml" <<END
$stamp
[target.$host.mlx]
rustc-link-search = ["native=$out", "native=$out/mlx/lib"]
rustc-link-lib = ["static=mlxc", "dylib=mlx", "dylib=stdc++"]
rustc-env = { OUT_DIR = "$out" }

[env]
DROVER_MLX_LIBRARIES = "$out/mlx/lib"
END
