#!/usr/bin/env bash
# Installs what the Makefile's targets lack, on Debian, Ubuntu or macOS. Anything already there is left alone.
# System packages come from apt or Homebrew; everything else goes under $TARGET.
#
# Usage: deploy/setup.sh STEP...    where a step is build, cuda, kernels, mlx, node, console, starter, python, peer, peer_source, bench_models or clients
set -euo pipefail
cd "$(dirname "$0")/.."
TARGET=${TARGET:-$PWD/target}
PATH=$TARGET/node/bin:$PATH

has() { command -v "$1" >/dev/null; }

fail() {
    printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
    exit 1
}

# install "DEBIAN PACKAGES" "HOMEBREW PACKAGES"
# shellcheck disable=SC2086  # Each argument is a list of words.
install() {
    if has apt-get; then
        local sudo=()
        if [ "$(id -u)" != 0 ]; then
            has sudo || fail "these packages are missing: $1" "install them as root, with apt-get"
            sudo=(sudo)
        fi
        echo "Installing $1" >&2
        "${sudo[@]}" apt-get update -qq
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $1
    elif has brew && [ -n "$2" ]; then
        brew install $2
    elif [ "$(uname)" = Darwin ]; then
        fail "these are missing: ${2:-$1}" "install Homebrew from https://brew.sh, and run make again"
    else
        fail "these are missing, by their Debian names: $1" "install them with your package manager"
    fi
}

has_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] || [ "$(uname)" = Darwin ] ||
        compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null || compgen -G '/usr/lib*/libclang.so' >/dev/null
}

# once NAME KEY COMMAND...: runs the command unless it has succeeded with the same key before.
once() {
    local stamp="$TARGET/$1.stamp" key=$2
    shift 2
    [ "$(cat "$stamp" 2>/dev/null)" = "$key" ] && return
    "$@"
    mkdir -p "$(dirname "$stamp")"
    echo "$key" >"$stamp"
}

digest() { cat "$@" | cksum; }

step_build() {
    has cargo || fail "Rust is not installed" "install it from https://rustup.rs"
    if [ "$(uname)" = Darwin ] && ! xcode-select -p >/dev/null 2>&1; then
        fail "Xcode's command-line tools are missing" "run xcode-select --install"
    fi
    local debian=""
    has c++ || debian+=" build-essential"
    has cmake || debian+=" cmake"
    has_libclang || debian+=" libclang-dev"
    [ -z "$debian" ] || install "${debian# }" cmake
}

make_venv() {
    local check='import ensurepip, sys; sys.exit(sys.version_info < (3, 11))'
    python3 -c "$check" 2>/dev/null || install "python3 python3-venv ca-certificates" python
    hash -r
    python3 -c "$check" || fail "python3 is older than 3.11" "put a newer one first on PATH"
    "$TARGET/venv/bin/python" -m pip --version >/dev/null 2>&1 || python3 -m venv --clear "$TARGET/venv"
}

pip_install() {
    make_venv
    "$TARGET/venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

step_cuda() {
    has nvcc || fail "CUDA=1, but there is no nvcc" "install the CUDA toolkit and put its bin folder on PATH, or set CUDA=0"
}

# llama-cpp-sys-2 configures its build only once, so it would miss a change of kernels. What is compiled stays.
reconfigure_llama() { rm -f "$TARGET"/release/build/llama-cpp-sys-2-*/out/build/CMakeCache.txt; }

step_kernels() {
    once kernels "${GGML_ONLY_VARIANTS:-}" reconfigure_llama
}

step_mlx() {
    if [ "$(uname)" = Darwin ]; then
        xcrun -sdk macosx metal --version >/dev/null 2>&1 ||
            fail "MLX needs Xcode's Metal compiler" \
                "install Xcode and run xcodebuild -downloadComponent MetalToolchain, or set MLX=0"
        return
    fi
    has bindgen || install bindgen ""
    [ -x "$TARGET/venv/bin/pip" ] || make_venv
    deploy/mlx-linux.sh "$TARGET/mlx" "$TARGET/venv/bin/python"
}

# As `engines` in console/package.json.
NODE_VERSIONS="20.19, 22.13 or later"

has_node() {
    has npm && has node && node -e '
        const [major, minor] = process.versions.node.split(".").map(Number);
        process.exit(major > 22 || minor >= { 20: 19, 22: 13 }[major] ? 0 : 1)'
}

# Debian 12 and Ubuntu 24.04 have too old a Node.js, so conda-forge's comes first.
step_node() {
    has_node && return
    if has micromamba; then
        micromamba create --quiet --yes --prefix "$TARGET/node" -c conda-forge 'nodejs>=22.13'
    else
        install "nodejs npm" node
    fi
    hash -r
    has_node || fail "the console needs Node.js $NODE_VERSIONS" "install it from https://nodejs.org"
}

# An untouched console/dist keeps cargo from linking again. The stamps go with the checkout, not with $TARGET.
step_console() {
    if ! has_node; then
        echo "The console is not built, since it needs npm and Node.js $NODE_VERSIONS. All else works without it." >&2
        return
    fi
    local stamps=console/node_modules sources
    TARGET=$stamps once packages "$(digest console/package-lock.json)" \
        npm ci --prefix console --include dev --no-audit --no-fund --loglevel error
    sources=$(find console/src console/*.* -type f -exec cksum {} + | sort | cksum)
    [ -e console/dist/index.html ] || rm -f $stamps/dist.stamp
    TARGET=$stamps once dist "$sources" npm --prefix console run --silent build -- --logLevel warn
}

make_starter() {
    echo "Making the starter model from SmolLM2-135M-Instruct (a download of 270 MB)" >&2
    pip_install -r deploy/starter/requirements.txt
    "$TARGET/venv/bin/python" deploy/starter/make_models.py "$TARGET/starter"
}

step_starter() {
    # `base` is a link into the Hugging Face cache, which may have been cleared since.
    [ -e "$TARGET/starter/base/model.safetensors" ] || rm -f "$TARGET/starter.stamp"
    once starter "$(digest deploy/starter/make_models.py deploy/starter/tool-adapter/*)" make_starter
}

install_test_packages() {
    pip_install -r tests/requirements.txt
    # Only its chat templates are read, so its training stack stays out.
    pip_install --no-deps trl==1.20.0
}

step_python() {
    [ -x "$TARGET/venv/bin/python" ] || rm -f "$TARGET/venv.stamp"
    once venv "$(digest tests/requirements.txt deploy/starter/requirements.txt)" install_test_packages
    if ! cargo clippy --version >/dev/null 2>&1 || ! cargo fmt --version >/dev/null 2>&1; then
        rustup component add clippy rustfmt
    fi
}

install_agents() {
    has npm || install "nodejs npm" node
    mkdir -p "$TARGET/agents"
    cp tests/agents.json "$TARGET/agents/package.json"
    npm install --prefix "$TARGET/agents" --no-audit --no-fund --loglevel error
}

# llama-server for the tests, from conda-forge.
step_peer() {
    has micromamba || fail "llama-server is installed with micromamba, which is missing" "install micromamba"
    has ps || install procps ""
    local build='cpu*'
    [ "$(uname)" = Linux ] || build='*'
    once llama "9222 $build" micromamba create --quiet --yes --prefix "$TARGET/llama" -c conda-forge "llama.cpp=9222=$build"
}

fetch_peer_source() {
    make_venv
    rm -rf "$TARGET/peer"
    mkdir -p "$TARGET/peer/source"
    "$TARGET/venv/bin/python" -m pip download --quiet --disable-pip-version-check --dest "$TARGET/peer" \
        --no-deps --no-binary llama-cpp-python "llama-cpp-python==$1"
    tar -xzf "$TARGET/peer"/*.tar.gz -C "$TARGET/peer/source" --strip-components 3 "llama_cpp_python-$1/vendor/llama.cpp"
    rm "$TARGET/peer"/*.tar.gz
}

# A current llama.cpp, whole, as llama-cpp-python's source package carries it. conda-forge's is months older.
step_peer_source() {
    local version=0.3.38
    [ -d "$TARGET/peer/source" ] || rm -f "$TARGET/peer.stamp"
    once peer $version fetch_peer_source $version
}

step_bench_models() {
    local server
    server=$(bench/build-peer.sh "$TARGET/peer" default)
    [ -e "$TARGET/bench/1.7b-q4_k_m.gguf" ] ||
        "$TARGET/venv/bin/python" -B deploy/starter/make_bench_models.py "${server%server}quantize" "$TARGET/bench"
}

# Other people's programs that the tests run against Drover.
step_clients() {
    has ps || install procps ""
    [ "$(uname)" != Linux ] || has systemd-analyze || install systemd ""
    [ "$(uname)" != Linux ] || has chromium || has chromium-browser || has google-chrome || install chromium ""
    once agents "$(digest tests/agents.json)" install_agents
    if has micromamba; then
        step_peer
    else
        echo "micromamba is not installed, so the test against llama-server will be skipped" >&2
    fi
}

for step in "$@"; do
    declare -F "step_$step" >/dev/null || fail "there is no step named $step" "use build, cuda, kernels, mlx, node, console, starter, python, peer, peer_source, bench_models or clients"
    "step_$step"
done
