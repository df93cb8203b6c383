# Installing and building, for the scripts behind ./dev. They run in the repository's root.
# shellcheck shell=bash
set -euo pipefail

# With relative paths in its keys, ccache serves a clone in any folder.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1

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

# Installs what a CMake preset needs, and the further packages named after it. Then configures the preset.
configure() {
  local preset=$1 packages=(g++ cmake ninja-build libhwy-dev libfmt-dev "${@:2}")
  local formats=(rapidjson-dev libcli11-dev libprotozero-dev zlib1g-dev libyaml-dev libexpat1-dev)
  local tests=(libgtest-dev libgmock-dev librapidcheck-dev python3)
  case $preset in
    release) packages+=("${formats[@]}") ;;
    test | asan) packages+=("${formats[@]}" "${tests[@]}") ;;
    bench) packages+=("${formats[@]}" libbenchmark-dev) ;;
    lint) packages+=("${formats[@]}" "${tests[@]}" libbenchmark-dev) ;;
    aarch64) packages+=(g++-aarch64-linux-gnu qemu-user googletest) ;;
  esac
  need_packages "${packages[@]}"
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

# Makes build/venv/NAME hold the versions pinned in scripts/requirements/NAME.txt.
need_venv() {
  local pins=scripts/requirements/$1.txt venv=build/venv/$1
  if cmp -s "$pins" "$venv/requirements.txt"; then return; fi
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3 python3-venv ca-certificates
  say "installing $pins into $venv"
  quietly python3 -m venv --clear "$venv"
  quietly "$venv/bin/python" -m pip install --requirement "$pins"
  cp "$pins" "$venv/requirements.txt"
}
