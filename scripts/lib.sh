# shellcheck shell=bash
# What the scripts share: where things live, and installing what is missing. Source it.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Tools that outlive a checkout: Python environments and a toolchain for other targets.
TOOLS=${QUANTLANE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/quantlane}
# The tests that need no framework. One selection for every script lets them share a build.
# shellcheck disable=SC2034
KERNEL_PACKAGES=(--package quantlane --package quantlane-conformance --no-default-features)
cd "$ROOT" || exit

die() {
    echo "$0: $*" >&2
    exit 1
}

# Prints the absolute path of cargo's build folder, which it makes.
target_dir() {
    mkdir -p "${CARGO_TARGET_DIR:-target}" && (cd "${CARGO_TARGET_DIR:-target}" && pwd)
}

# Installs those of the given Debian packages that are missing.
need_packages() {
    command -v dpkg >/dev/null || {
        echo "This is not Debian; assuming the equivalents of: $*" >&2
        return
    }
    local package missing=() sudo=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq >&2
    # In a session of its own, since a failed CI run ends its jobs, and that would leave dpkg half done.
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive setsid --wait apt-get install -y -qq "${missing[@]}" >&2
}

# Usage: need_python NAME REQUIREMENT...
# Keeps a virtual environment with those requirements in $TOOLS/NAME.
need_python() {
    local dir=$TOOLS/$1
    shift
    [[ $(cat "$dir/requirements" 2>/dev/null) == "$*" ]] && return
    python3 -m venv --clear "$dir" >&2
    "$dir/bin/pip" install --quiet "$@" >&2
    echo "$*" >"$dir/requirements"
}

# Sets QUANTLANE_PYTHON to a Python that has the benchmark's peers, and QUANTLANE_GRAPHS to a folder for their graphs.
# The benchmark writes each when it first needs it. They last until what made them changes.
need_graphs() {
    need_python compare onnxruntime==1.32.0 openvino==2026.5.1 nncf==3.4.0 ctranslate2==4.9.5 \
        onnx huggingface_hub gguf matplotlib pillow safetensors sympy tokenizers
    export QUANTLANE_PYTHON=$TOOLS/compare/bin/python QUANTLANE_GRAPHS=${CARGO_TARGET_DIR:-target}/compare-graphs
    local sources
    sources=$(cat scripts/bench/compare_*.py "$TOOLS/compare/requirements" examples/support/photos/*.jpg \
        integration/src/compare/models/prose.txt | cksum)
    [[ $(cat "$QUANTLANE_GRAPHS/sources" 2>/dev/null) == "$sources" ]] && return
    rm -rf "$QUANTLANE_GRAPHS"
    mkdir -p "$QUANTLANE_GRAPHS"
    echo "$sources" >"$QUANTLANE_GRAPHS/sources"
}

# Usage: need_conda NAME PACKAGE...
# Keeps those conda-forge packages in $TOOLS/NAME.
need_conda() {
    local dir=$TOOLS/$1
    shift
    [[ $(cat "$dir/requirements" 2>/dev/null) == "$*" ]] && return
    command -v micromamba >/dev/null || die "install micromamba, which is needed to fetch: $*"
    rm -rf "$dir"
    micromamba create --quiet --yes --prefix "$dir" --channel conda-forge "$@" >&2
    echo "$*" >"$dir/requirements"
}

# Usage: need_unpacked NAME RELEASE PACKAGE...
# Keeps those packages of a Debian release, and all that they depend on, unpacked in $TOOLS/NAME.
# Nothing is installed, so the release need not be the host's and a kernel never reaches /boot.
need_unpacked() {
    local dir=$TOOLS/$1
    shift
    [[ $(cat "$dir/requirements" 2>/dev/null) == "$*" ]] && return
    command -v apt-get >/dev/null || die "needs apt, to fetch from Debian $1: ${*:2}"
    need_packages debian-archive-keyring
    local mirror package packages state=$dir/apt
    # shellcheck disable=SC2016 # apt expands this
    mirror=${QUANTLANE_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
    [[ $mirror ]] || die "apt knows no Debian mirror: run apt-get update, or set QUANTLANE_DEBIAN_MIRROR"

    echo "Unpacking from Debian $1 into $dir: ${*:2}" >&2
    rm -rf "$dir"
    mkdir -p "$state/lists/partial"
    touch "$state/status"
    echo "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" \
        >"$state/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::Status=$state/status"
        -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update --error-on=any >&2
    packages=$("${apt[@]}" install --simulate --no-install-recommends "${@:2}" | awk '$1 == "Inst" { print $2 }')
    (cd "$state" && xargs "${apt[@]}" download <<<"$packages") >&2
    for package in "$state"/*.deb; do
        dpkg-deb --extract "$package" "$dir"
    done
    rm -rf "$state"
    echo "$*" >"$dir/requirements"
}

# Whether rustup has the standard library of a target, or can fetch it.
has_std() {
    [[ -d $(rustc --print target-libdir --target "$1") ]] || timeout 120 rustup target add "$1" >/dev/null 2>&1
}

# Usage: cross_cargo TARGET SUBCOMMAND ARGUMENT...
# Runs cargo for another target. Where rustup cannot supply the target's standard library,
# conda-forge's compiler builds it from source.
cross_cargo() {
    local target=$1 subcommand=$2
    shift 2
    if has_std "$target"; then
        cargo "$subcommand" --target "$target" "$@"
        return
    fi
    local version=1.95.0 crates=std
    [[ $target != wasm* ]] || crates=std,panic_abort
    need_conda "rust-$version" "rust=$version" "rust-src=$version"
    local bin=$TOOLS/rust-$version/bin
    # A folder of its own, or the two compilers would keep replacing each other's host artifacts.
    RUSTC=$bin/rustc RUSTDOC=$bin/rustdoc RUSTC_BOOTSTRAP=1 \
        CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/cross \
        "$bin/cargo" "$subcommand" "-Zbuild-std=$crates" --target "$target" "$@"
}

# Installs the Arm linkers, and has cargo run Arm programs under qemu.
need_qemu() {
    need_packages qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-arm-linux-gnueabihf libc6-dev-armhf-cross
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu"
    export CARGO_TARGET_ARMV7_UNKNOWN_LINUX_GNUEABIHF_LINKER=arm-linux-gnueabihf-gcc
    export CARGO_TARGET_ARMV7_UNKNOWN_LINUX_GNUEABIHF_RUNNER="qemu-arm -L /usr/arm-linux-gnueabihf"
}

need_node() {
    command -v node >/dev/null || need_packages nodejs
}

# Has cargo build for WASI with SIMD128, and run the result in Node.
need_wasi() {
    need_node
    local flags="-C target-feature=+simd128"
    if ! has_std wasm32-wasip1; then
        need_unpacked wasi-libc trixie wasi-libc
        local libc=$TOOLS/wasi-libc/usr/lib/wasm32-wasi
        flags+=" -C link-self-contained=no -L $libc -C link-arg=$libc/crt1-command.o"
    fi
    export CARGO_TARGET_WASM32_WASIP1_RUSTFLAGS=$flags
    # Node 20 can crash in a fast call that grows the memory.
    export CARGO_TARGET_WASM32_WASIP1_RUNNER="node --no-warnings --no-turbo-fast-api-calls $ROOT/integration/wasm/wasi.mjs"
}

# Sets MINILM to a folder with what integration/wasm reads, and MINILM_WASM to its module.
need_minilm() {
    need_node
    need_python minilm huggingface_hub numpy safetensors tokenizers
    MINILM=$(target_dir)/minilm
    rm -rf "$MINILM"
    mkdir -p "$MINILM"
    "$TOOLS/minilm/bin/python" scripts/bench/prepare_minilm.py "$MINILM"
    cargo run --quiet --release --package quantlane-minilm -- "$MINILM" >/dev/null
    # shellcheck disable=SC2034
    MINILM_WASM=$(RUSTFLAGS="-C target-feature=+simd128" cross_cargo wasm32-unknown-unknown build --release \
        --package quantlane-minilm --lib --message-format json-render-diagnostics | grep -o '[^"]*minilm\.wasm')
}
