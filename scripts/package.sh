#!/usr/bin/env bash
source scripts/toolchain.sh
source scripts/try.sh

usage() {
  cat <<'END'
Usage: ./dev package [WHAT...]

Builds the source archive into dist/, and from that, for each processor, a static program and wheels for glibc 2.17.
Then it runs each of them. By default it builds all; WHAT chooses some:

  sdist                    Only the source archive
  x86_64, aarch64          Processors
  static                   The static program
  3.9, 3.10, 3.11, 3.12    The wheel for that CPython; the last also serves every later one
END
}

archs=() products=() only_sdist=
for word; do
  case $word in
    sdist) only_sdist=1 ;;
    x86_64 | aarch64) archs+=("$word") ;;
    static | 3.9 | 3.1[012]) products+=("$word") ;;
    -h | --help) usage && exit ;;
    *) fail "there is no package '$word'; see ./dev package --help" ;;
  esac
done
[[ -z $only_sdist ]] || (($# == 1)) || fail "the source archive is always built; name sdist alone, or leave it out"
((${#archs[@]} > 0)) || archs=(x86_64 aarch64)
((${#products[@]} > 0)) || products=(static 3.9 3.10 3.11 3.12)

newest_python=3.14
# Everything is built from the archive, which shows that it is whole. ccache compiles the core once for each processor.
source=$PWD/build/package

build_sdist() {
  rm -rf "$source"
  mkdir -p "$source" dist
  quietly build/venv/wheel/bin/python -m build --no-isolation --sdist --outdir "$trial"
  release=$(basename "$trial"/*.tar.gz .tar.gz)
  mv "$trial/$release.tar.gz" dist
  tar --extract --strip-components 1 --file "dist/$release.tar.gz" --directory "$source"
}

# The programs hold code of these libraries, so their notices go beside them and into each wheel.
write_notices() {
  local package
  for package in libfmt-dev libhwy-dev "${format_packages[@]}"; do
    printf '==== %s\n\n' "$package"
    cat "/usr/share/doc/$package/copyright"
  done
  printf '==== nanobind\n\n'
  find -H build/venv/wheel -path '*/nanobind-*.dist-info/*' -name LICENSE -exec cat {} +
} >"$source/LICENSE-dependencies.txt"

# Starts a program on the old glibc, and on a core with none of the newer vector instructions. Naming that glibc's
# loader directly would need no qemu, but it then runs a program's constructors twice.
on_old_system() {
  local sysroot=$OPDIFF_TOOLCHAIN/$OPDIFF_ARCH-conda-linux-gnu/sysroot
  if [[ $OPDIFF_ARCH == aarch64 ]]; then
    qemu-aarch64 -cpu cortex-a72 -L "$sysroot" "$@"
  else
    qemu-x86_64 -cpu Nehalem -L "$sysroot" -E "LD_LIBRARY_PATH=$sysroot/lib64" "$@"
  fi
}

package_static() {
  local folder=$source/build/static program=$PWD/dist/$release-linux-$OPDIFF_ARCH
  rm -rf "$folder"
  # libstdc++ refers to an old glibc's threads only weakly, which takes nothing from an archive.
  quietly cmake -S "$source" -B "$folder" -G Ninja --toolchain "$source/cmake/manylinux.cmake" \
    -D CMAKE_EXE_LINKER_FLAGS="-static -s -Wl,--whole-archive -lpthread -Wl,--no-whole-archive"
  quietly cmake --build "$folder" --target opdiff --parallel "$(nproc)"
  cp "$folder/opdiff" "$program"
  if [[ $OPDIFF_ARCH == aarch64 ]]; then try_program on_old_system "$program"; else try_program "$program"; fi
  say "${program##*/} works"
}

# Leaves the wheel's path in `wheel`. CPython's headers are the same for both processors, so this machine's serve.
build_wheel() {
  local python=$1 tools
  tools=$(venv wheel "$python")
  rm -rf "$source/build/wheel"
  _PYTHON_HOST_PLATFORM=linux-$OPDIFF_ARCH SETUPTOOLS_EXT_SUFFIX=.cpython-${2/./}-$OPDIFF_ARCH-linux-gnu.so \
    CMAKE_TOOLCHAIN_FILE=$source/cmake/manylinux.cmake CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) \
    quietly "$tools/bin/python" -m build --no-isolation --wheel --outdir "$trial" "$source"
  # Before version 20.3, pip knows only the second name.
  wheel=$(build/venv/package/bin/wheel tags --remove \
    --platform-tag "manylinux_2_17_$OPDIFF_ARCH.manylinux2014_$OPDIFF_ARCH" "$trial"/*.whl)
  mv "$trial/$wheel" dist
  wheel=$PWD/dist/$wheel
}

audit_wheel() {
  local report
  report=$(build/venv/package/bin/auditwheel show "$wheel" | tr '\n' ' ')
  [[ $report == *"consistent with the following platform tag: \"manylinux_2_17_$OPDIFF_ARCH\""* ]] ||
    fail "${wheel##*/} does not keep to its tag; auditwheel says: $report"
}

# pip runs on this machine, and Python under emulation.
try_arm_wheel() {
  local python
  python=$(arm_python "$1")
  rm -rf "$trial/env"
  quietly build/venv/package/bin/python -m pip install --no-compile --only-binary :all: --target "$trial/env" \
    --platform manylinux2014_aarch64 --python-version "$1" "$wheel"
  try_program on_old_system "$trial/env/bin/opdiff"
  try_module on_old_system -E "PYTHONPATH=$trial/env" -E "LD_LIBRARY_PATH=$python/lib" "$python/bin/python"
  say "${wheel##*/} works in Python $1, under emulation"
}

package_wheel() {
  local python
  python=$(host_python "$1")
  build_wheel "$python/bin/python" "$1"
  audit_wheel
  if [[ $OPDIFF_ARCH == aarch64 ]]; then
    try_arm_wheel "$1"
    return
  fi
  try_install "$python/bin/python" "$wheel"
  try_program on_old_system "$trial/env/bin/opdiff"
  [[ $wheel == *-abi3-* ]] || return 0
  python=$(host_python "$newest_python")
  try_install "$python/bin/python" "$wheel"
}

need_venv wheel
build_sdist
if [[ -z $only_sdist ]]; then
  [[ $(uname -m) == x86_64 ]] || fail "packages are built on x86-64; on this machine, use pip wheel or ./dev build"
  need_packages "${build_packages[@]}" "${format_packages[@]}" ccache qemu-user
  need_venv package
  write_notices
  cp "$source/LICENSE-dependencies.txt" dist
  export OPDIFF_ARCH OPDIFF_TOOLCHAIN
  for OPDIFF_ARCH in "${archs[@]}"; do
    OPDIFF_TOOLCHAIN=$(toolchain "$OPDIFF_ARCH")
    for product in "${products[@]}"; do
      say "building $product for $OPDIFF_ARCH"
      if [[ $product == static ]]; then package_static; else package_wheel "$product"; fi
    done
  done
fi
du --apparent-size --human-readable dist/*
