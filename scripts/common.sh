# Installing and building, for the scripts behind ./dev. They run in the repository's root.
# shellcheck shell=bash
set -euo pipefail
shopt -s inherit_errexit

say() { echo "dev: $*" >&2; }

fail() {
  say "$@"
  exit 2
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output status=0
  output=$("$@" 2>&1) || status=$?
  ((status == 0)) || echo "$output" >&2
  return "$status"
}

# Installs those of the named Debian packages that are missing.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "there is no apt here; going on as if you had installed your system's form of: $*"
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "there is no sudo here; as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  # One unreachable source fails the update, though the others may hold all that we need.
  quietly "${as_root[@]}" apt-get update || true
  quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" ||
    fail "could not install ${missing[*]}"
}

build_packages=(g++ cmake ninja-build libhwy-dev libfmt-dev)
format_packages=(rapidjson-dev libcli11-dev libprotozero-dev libxxhash-dev zlib1g-dev libdeflate-dev libyaml-dev libexpat1-dev)

# Installs what a CMake preset needs, and the further packages named after it. Then configures the preset.
configure() {
  local preset=$1 packages=("${build_packages[@]}" "${@:2}")
  local tests=(libgtest-dev libgmock-dev librapidcheck-dev python3)
  case $preset in
    release | python) packages+=("${format_packages[@]}") ;;
    test | asan) packages+=("${format_packages[@]}" "${tests[@]}") ;;
    fuzz) packages+=("${format_packages[@]}" clang-14 libclang-rt-14-dev llvm-14) ;;
    bench) packages+=("${format_packages[@]}" libbenchmark-dev) ;;
    lint) packages+=("${format_packages[@]}" "${tests[@]}" libbenchmark-dev) ;;
    aarch64) packages+=(g++-aarch64-linux-gnu qemu-user googletest) ;;
  esac
  need_packages "${packages[@]}"
  [[ $preset != python && $preset != lint ]] || need_wheel_tools
  quietly cmake --preset "$preset"
}

# Builds the named targets of a preset. A terminal gets Ninja's one line of progress; a log gets only diagnostics.
build() {
  local command=(cmake --build --preset "$1" --target "${@:2}")
  configure "$1"
  if [[ -t 2 ]]; then
    "${command[@]}" >&2
  else
    "${command[@]}" -- --quiet | sed '/^ninja: no work to do/d' >&2
  fi
}

# cached NAME COMMAND [ARGUMENT...] prints a folder of the user's cache, which serves every clone. The first time,
# "COMMAND FOLDER ARGUMENT..." fills it. Other arguments get another folder, and a second caller waits for the first.
cached() {
  local folder
  folder=${XDG_CACHE_HOME:-$HOME/.cache}/opdiff/$1-$(sha256sum <<<"${*:2}" | cut -c-12)
  mkdir -p "${folder%/*}"
  (
    flock 9
    [[ ! -f $folder/.complete ]] || exit 0
    say "installing $1 into $folder"
    rm -rf "$folder"
    "$2" "$folder" "${@:3}" >&2
    touch "$folder/.complete"
  ) 9>"$folder.lock"
  echo "$folder"
}

# Arguments: the folder, a Python, its version, the lines of a requirements file, and pip's options.
install_venv() {
  quietly "$2" -m venv "$1"
  echo "$4" >"$1/requirements.txt"
  quietly "$1/bin/python" -m pip install "${@:5}" --requirement "$1/requirements.txt"
}

# venv NAME PYTHON prints the folder of an environment with the versions pinned in scripts/requirements/NAME.txt.
venv() {
  local options=()
  # The tests import little of PyTorch and Ray, and compile that as they do.
  [[ $1 != module ]] || options=(--no-compile)
  # SGLang's debugging tools need little of what its server does.
  [[ $1 != sglang ]] || options=(--no-compile --no-deps)
  cached "venv-$1" install_venv "$(realpath "$2")" "$("$2" --version)" "$(<"scripts/requirements/$1.txt")" "${options[@]}"
}

need_python() { python3 -c 'import ensurepip' 2>/dev/null || need_packages python3 python3-venv ca-certificates; }

# Makes build/venv/NAME a link to that environment.
need_venv() {
  local folder link=build/venv/$1
  need_python
  folder=$(venv "$1" "$(python3 -c 'import sys; print(sys.executable)')")
  [[ $(readlink "$link") != "$folder" ]] || return 0
  mkdir -p build/venv
  [[ -L $link ]] || rm -rf "$link"
  ln -sfn "$folder" "$link"
}

# What building the module takes beyond building the program.
need_wheel_tools() {
  need_venv wheel
  [[ -f $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] || need_packages python3-dev
}
