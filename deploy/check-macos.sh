#!/usr/bin/env bash
# Type-checks the whole workspace for Apple silicon, on Linux. Run `make build` first.
#
# Apple's SDK is not here, so no C, C++ or Metal is compiled and nothing is linked. The native libraries'
# build scripts are skipped, and the Rust bindings of the Linux build stand in for their output.
set -euo pipefail
cd "$(dirname "$0")/.."
TARGET=${CARGO_TARGET_DIR:-$PWD/target}
triple=aarch64-apple-darwin

llama=$(compgen -G "$TARGET/release/build/llama-cpp-sys-2-*/out/bindings.rs" | head -n 1) || true
sqlite=$(compgen -G "$TARGET/release/build/libsqlite3-sys-*/out/bindgen.rs" | head -n 1) || true
if [ -z "$llama" ] || [ -z "$sqlite" ] || [ ! -f "$TARGET/mlx/bindings.rs" ]; then
    printf 'error: the bindings of llama.cpp, SQLite or MLX are missing\nhint: run make build MLX=1 first\n' >&2
    exit 1
fi
rustup target list --installed | grep -qx $triple || rustup target add $triple
ring=ring_core_$(cargo pkgid ring | sed 's/.*@//; s/\./_/g')_

mkdir -p "$TARGET/macos"
cat >"$TARGET/macos/cargo.toml" <<END
[target.$triple]
llama.rustc-env.OUT_DIR = "$(dirname "$llama")"
mlx.rustc-env.OUT_DIR = "$TARGET/mlx"
$ring = {}
sqlite3.rustc-env.OUT_DIR = "$(dirname "$sqlite")"
END
# An empty RUSTFLAGS, since this machine's processor is not the target's.
DROVER_CHECK_ONLY=1 RUSTFLAGS='' cargo check --config "$TARGET/macos/cargo.toml" --target $triple --target-dir "$TARGET/macos" \
    --workspace --all-targets --features drover-worker-mlx/mlx "$@"
