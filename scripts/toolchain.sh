# What ./dev package takes from conda-forge: compilers for an old glibc, and every Python that gets a wheel.
# shellcheck shell=bash
source scripts/common.sh

glibc=2.17

# Installs conda-forge's packages into the folder that is named first.
conda_create() {
  command -v micromamba >/dev/null ||
    fail "packages are built with conda-forge's compilers, and there is no micromamba on PATH to install them;" \
      "it is one static program: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
  quietly micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
}

# Unpacks Debian packages of any architecture. Its own lists keep the system's apt as it is.
unpack_debian() {
  local architecture=$1 folder=$2
  local apt=(apt-get -o "Dir::State=$folder" -o "Dir::Cache=$folder" -o Dir::State::status=/dev/null
    -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture")
  mkdir -p "$folder/lists/partial"
  quietly "${apt[@]}" update || true
  (cd "$folder" && quietly "${apt[@]}" download "${@:3}" && find . -name '*.deb' -exec dpkg-deb --extract {} . ';')
}

# Arguments: the folder, the processor, the versions of GCC and glibc, and the libraries.
install_toolchain() {
  local folder=$1 arch=$2 gcc=$3 sysroot=$4 platform=linux-64 debian=amd64
  [[ $arch == x86_64 ]] || platform=linux-aarch64 debian=arm64
  conda_create "$folder" "gxx_impl_$platform=$gcc" "sysroot_$platform=$sysroot"
  # These specs would write the toolchain's own folder into each program, as a place to look for libraries.
  rm -f "$folder"/lib/gcc/*/*/specs

  # Debian's zlib archive cannot go into a module, and conda-forge's expat and libdeflate come without one.
  local scratch=$folder/scratch
  conda_create "$scratch" --platform "$platform" --no-deps "${@:5}"
  unpack_debian "$debian" "$scratch/debian" libexpat1-dev libdeflate-dev
  mkdir -p "$folder"/archives/{include,lib}
  cp "$scratch"/include/*.h "$scratch"/debian/usr/include/*.h "$folder/archives/include"
  cp "$scratch"/lib/*.a "$scratch"/debian/usr/lib/*/lib{expat,deflate}.a "$folder/archives/lib"
  rm -rf "$scratch"
}

# Each of these prints the folder of what it installs.
toolchain() { cached "toolchain-$1" install_toolchain "$1" 14.3 "$glibc" zlib=1.3.2 yaml=0.2.5; }
host_python() { cached "python-$1" conda_create "python=$1"; }
arm_python() {
  # NumPy needs a libstdc++.
  CONDA_OVERRIDE_GLIBC=$glibc cached "python-$1-aarch64" conda_create --platform linux-aarch64 "python=$1" libstdcxx
}
