#!/usr/bin/env bash
# Packs a build into an archive, and where there is dpkg-deb into a Debian package. `make dist` runs this.
#
# Usage: CUDA=0|1 MLX=0|1 PORTABLE=0|1|host deploy/dist.sh BUILD_FOLDER OUTPUT_FOLDER    as the build was made
set -euo pipefail
umask 022
build=$(cd "${1:?give the build folder}" && pwd)
mkdir -p "${2:?give the output folder}"
out=$(cd "$2" && pwd)
cd "$(dirname "$0")/.."

version=$("$build/drover" --version | cut -d ' ' -f 2)
case $(uname -sm)/${CUDA:-0} in
'Darwin arm64'/*) system=macos flavor=apple-silicon platform=macos-apple-silicon ;;
Darwin*) system=macos flavor=cpu platform=macos-$(uname -m)-cpu ;;
*/1) system=linux flavor=cuda platform=linux-$(uname -m)-cuda ;;
*) system=linux flavor=cpu platform=linux-$(uname -m)-cpu ;;
esac
name=drover-$version-$platform
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
tree=$stage/$name

pack_programs() {
    mkdir -p "$tree/bin" "$tree/lib/drover"
    cp "$build"/drover{,-worker-gguf,-worker-safetensors} "$tree/bin"
    [ "${PORTABLE:-0}" = 0 ] || cp "$build"/lib{ggml,llama,mtmd}*.so "$tree/lib/drover"
    if [ $flavor = cuda ]; then
        cp "$build/drover-worker-safetensors-cuda" "$tree/bin"
    else
        # An earlier build may have left it.
        rm -f "$tree/lib/drover/libggml-cuda.so"
    fi
    # On Linux MLX is there to be tested, and GGUF is the faster choice.
    if [ $flavor = apple-silicon ] && [ "${MLX:-0}" = 1 ]; then
        cp "$build/drover-worker-mlx" "$tree/bin"
        # shellcheck disable=SC2012,SC2086  # The newest, in folders that are named by a hash.
        cp "$(ls -t "${MLX_RS_METAL_PATH:-$HOME/.mlx/lib}"/{,*/}mlx.metallib 2>/dev/null | head -n 1)" "$tree/lib/drover"
    fi
    [ $system = macos ] || find "$tree" -type f -exec strip {} +
    [ $flavor != cuda ] || pack_cuda_libraries
}

# Both workers share these: all but the driver's own, which must match the machine's kernel module.
pack_cuda_libraries() {
    local search=${CUDA_PATH:-}/lib64:${CUDA_PATH:-}/lib:${LD_LIBRARY_PATH:-} library path
    while read -r library _ path; do
        path=${path% (0x*}
        [ -f "$path" ] || { printf 'error: %s is missing\nhint: set CUDA_PATH\n' "$library" >&2 && exit 1; }
        cp -L "$path" "$tree/lib/drover/$library"
    done < <(LD_LIBRARY_PATH=$search ldd "$tree"/bin/drover-worker-* "$tree"/lib/drover/* 2>/dev/null |
        grep -E 'lib(cudart|cublas|cublasLt|curand|nvrtc)\.so' | sort -u -k 1,1)
}

pack_texts() {
    local share=$tree/share docs=$tree/share/doc/drover
    mkdir -p "$share"/{drover/proto/drover,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d} "$docs"
    cp -R proto/drover/v1 "$share/drover/proto/drover"
    cp -R deploy/skills "$share/drover"
    cp -R README.md LICENSE docs "$docs"
    "$build/drover" completions bash >"$share/bash-completion/completions/drover"
    "$build/drover" completions zsh >"$share/zsh/vendor-completions/_drover"
    "$build/drover" completions fish >"$share/fish/vendor_completions.d/drover.fish"
    python3 deploy/notices.py | gzip -n >"$docs/NOTICES.gz"
    chmod -R u+w,go=rX "$tree"
}

pack_deb() {
    local root=$stage/deb architecture glibc
    architecture=$(dpkg --print-architecture)
    glibc=$(getconf GNU_LIBC_VERSION)
    mkdir -p "$root/DEBIAN"
    mv "$tree" "$root/usr"
    install -m 755 deploy/debian/{postinst,postrm,prerm} "$root/DEBIAN"
    cat >"$root/DEBIAN/control" <<END
Package: drover-$flavor
Version: $version
Architecture: $architecture
Maintainer: The Drover project
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: libc6 (>= ${glibc#glibc }), libstdc++6 (>= $(c++ -dumpversion | cut -d . -f 1)), libgcc-s1, libgomp1, ca-certificates
Recommends: python3
Provides: drover
Conflicts: drover
Replaces: drover
Section: misc
Priority: optional
Description: language models and a tool loop for agents ($flavor build)
 Serves local and remote models over the OpenAI, Anthropic and gRPC APIs.
 "drover service install" runs it under systemd.
END
    dpkg-deb --root-owner-group -Zgzip --build "$root" "$out/drover-${flavor}_${version}_$architecture.deb" >/dev/null
    echo "$out/drover-${flavor}_${version}_$architecture.deb"
}

pack_programs
pack_texts
owner=(--owner=0 --group=0)
[ $system = linux ] || owner=(--uid 0 --gid 0)
tar -czf "$out/$name.tar.gz" "${owner[@]}" -C "$stage" "$name"
echo "$out/$name.tar.gz"
if [ $system = linux ] && command -v dpkg-deb >/dev/null; then
    pack_deb
fi
