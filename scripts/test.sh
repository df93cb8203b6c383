#!/usr/bin/env bash
source scripts/common.sh

if [[ ${1:-} == accuracy ]]; then
  build python opdiff opdiff_python
  need_venv module
  export OPDIFF=$PWD/build/release/opdiff PYTHONPATH=$PWD/build/release/python
  # Some models loop over a set of strings.
  PYTHONHASHSEED=2 exec build/venv/module/bin/python tests/accuracy/run.py "${@:2}"
fi

case "$*" in
  "") preset=test folder=build/release ;;
  asan | "asan all" | tsan | aarch64) preset=$1 folder=build/$1 ;;
  wheel | git) exec bash scripts/test_install.sh "$1" ;;
  *) fail "there is no test run '$*'; choose accuracy, asan, asan all, tsan, aarch64, wheel, git or none" ;;
esac

# By default a sanitizer exits with 1, which a test would take for the verdict "different".
export ASAN_OPTIONS=abort_on_error=1:${ASAN_OPTIONS:-}
export UBSAN_OPTIONS=abort_on_error=1:print_stacktrace=1:${UBSAN_OPTIONS:-}
export TSAN_OPTIONS=halt_on_error=1:${TSAN_OPTIONS:-}

build "$preset" all
status=0
ctest --preset "$preset" --parallel "$(nproc)" || status=1
# CTest counts programs, and hides the cases that a passing program skipped.
awk '/^[0-9]+\/[0-9]+ Test: / { program = $3 }
     /^\[  (PASSED |SKIPPED) \]|YOU HAVE [0-9]+ DISABLED/ && !/ ms\)$/ { print program ": " $0 }' \
  "$folder/Testing/Temporary/LastTest.log"

export OPDIFF=$PWD/$folder/opdiff
pytest() { "build/venv/$1/bin/python" -m pytest --numprocesses auto --maxprocesses 8 "${@:2}"; }
if [[ $preset == tsan ]]; then
  # The inputs of the other tests are too small for a second thread to get any work.
  need_packages util-linux
  need_venv test
  pytest test tests/cli/test_{threads,mishaps}.py -k "threads or interruption or full_disk" || status=1
elif [[ $preset == asan ]]; then
  # These start the program most often, or wait on Python or the browser, and so would take most of the time.
  slow=('report*' manual mishaps names_in_inputs resaved_files om_models om_runner onnx_conversions onnx_package onnx_unreached)
  if [[ ${2:-} == all ]]; then slow=('report*'); fi
  say "left out under the sanitizers: ${slow[*]}"
  need_packages util-linux
  need_venv test
  globs=("${slow[@]/#/--ignore-glob=*/test_}")
  pytest test tests/cli "${globs[@]/%/.py}" || status=1
elif [[ $preset == test ]]; then
  need_packages chromium fonts-dejavu-core util-linux
  need_venv test
  pytest test tests/cli || status=1
fi
# Only as released: a sanitized module needs a sanitized Python, and the code below it is the same as the program's.
if [[ $preset == test ]]; then
  build python opdiff_python
  need_venv module
  unset PYTHONDONTWRITEBYTECODE
  PYTHONPATH=$PWD/$folder/python OMP_NUM_THREADS=1 pytest module tests/python || status=1
fi
exit "$status"
