#!/usr/bin/env bash
source scripts/common.sh

case "$*" in
  "") preset=test folder=build/release ;;
  asan | aarch64) preset=$1 folder=build/$1 ;;
  *) fail "there is no test run '$*'; choose asan, aarch64 or neither" ;;
esac

# By default a sanitizer exits with 1, which a test would take for the verdict "different".
export ASAN_OPTIONS=abort_on_error=1:${ASAN_OPTIONS:-}
export UBSAN_OPTIONS=abort_on_error=1:print_stacktrace=1:${UBSAN_OPTIONS:-}

build "$preset" all
status=0
ctest --preset "$preset" --parallel "$(nproc)" || status=1
# CTest counts programs, and hides the cases that a passing program skipped.
awk '/^[0-9]+\/[0-9]+ Test: / { program = $3 }
     /^\[  (PASSED |SKIPPED) \]|YOU HAVE [0-9]+ DISABLED/ && !/ ms\)$/ { print program ": " $0 }' \
  "$folder/Testing/Temporary/LastTest.log"

if [[ $preset != aarch64 ]]; then
  need_packages chromium fonts-dejavu-core
  need_venv test
  OPDIFF=$PWD/$folder/opdiff build/venv/test/bin/python -m pytest --numprocesses auto --maxprocesses 8 || status=1
fi
exit "$status"
