# What .ci/arm and .ci/32-bit share: a Debian Python of another architecture, with edgeckpt and its
# C modules. Sourced from the top of the checkout, after setting `arch` to arm64, armhf or i386.
# shellcheck shell=sh disable=SC2154
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root source=$work/source
target_python=$root/usr/bin/target-python
started=$(date +%s)
unset EDGECKPT_PURE PYTHONPATH PYTHONDONTWRITEBYTECODE

# The processors are those of a Raspberry Pi 4 and, for armhf, a Pi 2.
case $arch in
arm64) triplet=aarch64-linux-gnu machine=aarch64 emulator="qemu-aarch64 -cpu cortex-a72" ;;
armhf) triplet=arm-linux-gnueabihf machine=armv7l emulator="qemu-arm -cpu cortex-a7" ;;
i386) triplet=i686-linux-gnu machine=i686 emulator= ;;
*) echo "unknown architecture: $arch" >&2 && exit 2 ;;
esac
multiarch=$(echo "$triplet" | sed s/i686/i386/)

step() { echo "$arch, at $(($(date +%s) - started)) s: $*"; }
fail() { step "$@" >&2 && exit 1; }

install_tools() {
    missing=
    for package in "gcc-$triplet" "libc6-dev-$arch-cross" ${emulator:+qemu-user} "$@"; do
        dpkg -s "$package" >/dev/null 2>&1 || missing="$missing $package"
    done
    if [ -n "$missing" ]; then
        step "installing$missing"
        apt-get -qq update
        # shellcheck disable=SC2086
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \
            -o DPkg::Lock::Timeout=300 $missing
    fi
}

# A state of its own keeps the foreign architecture out of this machine's package database.
target_apt() {
    apt-get -qq -o APT::Architecture="$arch" -o APT::Architectures="$arch" \
        -o APT::Sandbox::User="$(id -un)" -o Dir::State="$work/apt" \
        -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt" "$@"
}

# The arguments are further Debian packages. Sets `version` and `headers`.
unpack_python() {
    step "unpacking Debian's Python"
    mkdir -p "$work/apt/lists/partial" "$work/apt/archives/partial" "$root/usr/lib" "$work/wheels"
    ln -s usr/lib "$root/lib"
    : >"$work/apt/status"
    target_apt update
    target_apt install --download-only --no-install-recommends \
        python3 libpython3-dev libstdc++6 "$@"
    for package in "$work"/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
    done
    version=$(readlink "$root/usr/bin/python3" | sed 's/python//')
    headers="-I$root/usr/include/python$version -idirafter $root/usr/include"

    # Installing the packages would have made these links.
    libraries=$root/usr/lib/$multiarch
    for library in "$libraries"/blas/*.so.3 "$libraries"/lapack/*.so.3; do
        if [ -e "$library" ]; then ln -sr "$library" "$libraries"; fi
    done

    # The wrapper gives its own name as argv[0] and so is sys.executable, for child processes.
    if [ -n "$emulator" ]; then
        loader="$emulator -L '$root' -0"
    else
        loader="'$libraries/ld-linux.so.2' --library-path '$libraries' --argv0"
    fi
    cat >"$target_python" <<END
#!/bin/sh
exec $loader '$target_python' '$root/usr/bin/python3' "\$@"
END
    chmod +x "$target_python"
}

# Cross-compiles a dependency that has no wheel, and labels the result so that pip takes it.
build_wheel() {
    step "compiling $1"
    CC=$triplet-gcc LDSHARED="$triplet-gcc -shared" PYYAML_FORCE_LIBYAML=0 \
        CFLAGS="-O1 -g0 $headers -idirafter $root/usr/include/$multiarch" \
        LDFLAGS="-L/usr/$triplet/lib -L$libraries" \
        "$python" -m pip wheel -qq --no-deps --no-cache-dir --no-binary "$1" -w "$work/$1" "$1"
    for wheel in "$work/$1"/*.whl; do
        mv "$wheel" "$work/wheels/$(basename "${wheel%-*-*-*}")-py3-none-any.whl"
    done
}

build_wheels() {
    jobs=
    for package; do
        build_wheel "$package" &
        jobs="$jobs $!"
    done
    for job in $jobs; do wait "$job"; done
}

# The arguments are further requirements. Wheels in $work/wheels count as well as published ones.
install_dependencies() {
    step "installing the dependencies for Python $version"
    "$python" - >"$work/requirements.txt" <<'END'
import tomllib

with open("pyproject.toml", "rb") as file:
    print(*tomllib.load(file)["project"]["dependencies"], sep="\n")
END
    "$python" -m pip install -qq --root-user-action=ignore --no-warn-conflicts --no-compile \
        --target "$root/usr/lib/python3/dist-packages" --find-links "$work/wheels" \
        --only-binary :all: --python-version "$version" --platform "manylinux2014_$machine" \
        --platform "manylinux_2_28_$machine" --platform "manylinux_2_35_$machine" \
        -r "$work/requirements.txt" langgraph hypothesis pytest pytest-timeout pytest-xdist "$@"
    # The modules from build_wheel are named as if for this machine.
    find "$root/usr/lib/python3" -name "*.cpython-*-$(uname -m)-*.so" | while read -r module; do
        mv "$module" "${module%.cpython-*}.so"
    done
    # Compiled here rather than under emulation. A Python of another version ignores the result.
    if [ -n "$emulator" ]; then
        "$python" -m compileall -qq -x '/tests?/' "$root/usr/lib/python$version" \
            "$root/usr/lib/python3" || true
    fi
}

# Copies the checkout to $source, builds there, and checks that the encoder has the given name.
build_edgeckpt() {
    step "cross-compiling the C modules"
    mkdir "$source"
    tar -c --exclude='*.so' --exclude=__pycache__ edgeckpt native tests benchmarks pyproject.toml |
        tar -x -C "$source"
    # Hypothesis's tables of characters and constants take long to make under emulation.
    if [ -d .hypothesis ]; then tar -c .hypothesis | tar -x -C "$source"; fi
    # shellcheck disable=SC2086
    "$python" - "$work" "$source" "$triplet-gcc" $headers <<'END'
import subprocess
import sys
from pathlib import Path

from native import modules

work, source, *compiler = sys.argv[1:]
compiler += [*modules.flags(), "-Wall", "-Werror", "-shared", "-fPIC"]
for module in modules.MODULES:
    sources = modules.sources_of(module, Path(work))
    subprocess.run([*compiler, *sources, "-o", Path(source, modules.path_of(module))], check=True)
END
    "$python" -m compileall -qq "$source"
    encoder=$(on_target -c 'import native.modules as table; list(map(__import__, table.MODULES))
from edgeckpt.values.delta import ENCODER; print(ENCODER)')
    [ "$encoder" = "$1" ] || fail "the encoder is $encoder, not $1"
}

on_target() { (cd "$source" && PYTHONPATH=$source "$target_python" "$@"); }
on_host() { PYTHONPATH=$PWD "$python" "$@"; }

test_on_target() {
    # qemu aborts a child that starts a thread, if its parent had threads when it forked.
    if [ -n "$emulator" ]; then set -- -k 'not another_process_s_writes' "$@"; fi
    # LangChain's dependencies bring pytest plugins that take long to load under emulation.
    PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 CC=$triplet-gcc \
        on_target -m pytest -q --timeout 900 -p timeout -p xdist -o addopts=-ra "$@"
}

C_MODULE_TESTS="tests/values/test_delta.py tests/values/test_delta_decoding.py
    tests/values/test_rope.py tests/storage/test_twins.py tests/checkpoints/test_next_step.py
    tests/system/test_syscalls.py tests/search/test_words.py"
SERDE_TESTS="tests/serde/test_native.py tests/serde/test_messages.py"
