#!/usr/bin/env bash
# Installs a build, moves what was installed, and builds examples/library against it. Runs in the repository's root.
# Arguments: cmake, the build folder, and options for configuring the example.
set -euo pipefail
cmake=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# Arguments: an exit status, a part of the output, and a command.
expect() {
  local output status=0
  output=$("${@:3}" 2>&1) || status=$?
  [[ $status != "$1" || $output != *"$2"* ]] || return 0
  echo "${*:3}: expected $1 and '$2', but got $status and: $output"
  exit 1
}

"$cmake" --install "$2" --prefix "$folder/first"
mv "$folder/first" "$folder/prefix"
"$cmake" -S examples/library -B "$folder/build" -D "CMAKE_PREFIX_PATH=$folder/prefix" "${@:3}"
"$cmake" --build "$folder/build"

demo=(examples/demo/target examples/demo/golden)
expect 1 Functional.gelu.1.forward "$folder/prefix/bin/opdiff" "${demo[@]}"
expect 1 "Functional.gelu.1.forward: region" "$folder/build/first_fault" "${demo[@]}"
expect 2 "absent: " "$folder/build/first_fault" absent "${demo[1]}"
expect 2 "with $("$folder/prefix/bin/opdiff" --version | cut -d " " -f 1,2)" "$folder/build/first_fault"

library=$(find "$folder/prefix" -name libopdiff.so)
exported=$(nm --dynamic --defined-only --demangle "$library")
if grep -vE ' opdiff::(ComparePaths\(|Version\(|Comparison::|Error\b)' <<<"$exported"; then
  echo "the library exports these private names"
  exit 1
fi

# Where no header is to be found, one message names every package.
expect 1 "apt-get install libhwy-dev libfmt-dev rapidjson-dev libcli11-dev libprotozero-dev libxxhash-dev zlib1g-dev libdeflate-dev libyaml-dev libexpat1-dev" \
  "$cmake" -S . -B "$folder/bare" -D "CMAKE_FIND_ROOT_PATH=$folder/bare" -D CMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY "${@:3}"
