#!/usr/bin/env bash
# Runs libFuzzer on each target of tests/fuzz. What it learns stays in build/fuzz/corpus, for the next run.
source scripts/common.sh

seconds=600 targets=()
while (($# > 0)); do
  if [[ $1 == --seconds ]]; then
    [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || fail "--seconds needs a number, as in --seconds 60"
    seconds=$2
    shift
  else
    [[ -f tests/fuzz/targets/$1.cc ]] || fail "there is no fuzz target '$1'; choose from $(cd tests/fuzz/inputs && echo *)"
    targets+=("$1")
  fi
  shift
done
((${#targets[@]} > 0)) || mapfile -t targets < <(ls tests/fuzz/inputs)

# The words that a parser looks for are the short texts in its source.
dictionary() {
  local sources
  case $1 in
    pickle) sources=(src/formats/tensors/{pickle*,torch*,npy}.cc src/tensor/dtype.cc) ;;
    npy) sources=(src/formats/tensors/npy.cc) ;;
    safetensors) sources=(src/formats/tensors/safetensors.{h,cc}) ;;
    gguf) sources=(src/formats/quantized/gguf.cc) ;;
    quantized) sources=(src/formats/{quantized/schemes,tensors/safetensors}.cc) ;;
    distributed | rank_files) sources=(src/formats/tensors/{distributed_checkpoint,dtensor,rank_files,torch_tensor}.cc) ;;
    mindspore) sources=(src/formats/tensors/mindspore.cc src/tensor/dtype.cc) ;;
    polygraphy) sources=(src/formats/polygraphy/*.cc src/formats/tensors/npy.cc) ;;
    sglang) sources=(src/read/sglang/*.cc) ;;
    kernels) sources=(src/read/kernels/*.cc src/read/ascend/torchair*.cc src/formats/ascend/graph*.cc) ;;
    dump_json) sources=(src/read/{msprobe,recording}/*.cc src/tensor/dtype.cc) ;;
    ascend) sources=(src/formats/ascend/atb.cc src/read/ascend/slices.cc) ;;
    om) sources=(src/formats/ascend/{om,graph}.cc src/read/ascend/*rules.cc src/tensor/layout.cc) ;;
    onnx) sources=(src/formats/{onnx/*,protobuf}.cc) ;;
    parts) sources=(src/parts/frames.cc src/diagnose/ranks/*.cc) ;;
  esac
  grep -hv '^#' "${sources[@]}" | grep -oE '"[A-Za-z0-9_.$=/]{2,60}"' | sort -u
  printf '"%s"\n' '\x0a--8<--\x0a' NaN -Infinity null 1e999 '\\ud800' 4294967296 1099511627776 9223372036854775807
}

build fuzz "${targets[@]/#/fuzz_}"
[[ -n ${TMPDIR:-} || ! -w /dev/shm ]] || export TMPDIR=/dev/shm
export OPDIFF_FUZZ_SECONDS=$seconds UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
export ASAN_OPTIONS=handle_abort=1:malloc_context_size=4:quarantine_size_mb=32:${ASAN_OPTIONS:-}

status=0
for target in "${targets[@]}"; do
  corpus=build/fuzz/corpus/$target log=build/fuzz/$target.log
  mkdir -p "$corpus"
  dictionary "$target" >"$corpus.dict"
  say "fuzzing $target for $seconds s of CPU time; the log is $log"
  # The targets watch for a hang themselves, by CPU time.
  if "build/fuzz/fuzz_$target" -dict="$corpus.dict" -artifact_prefix="build/fuzz/$target-" -max_len=16384 -timeout=0 \
    -len_control=100 -print_funcs=0 -report_slow_units=100000 -malloc_limit_mb=256 -print_final_stats=1 "$corpus" "tests/fuzz/inputs/$target" &>"$log"; then
    say "$target: no fault in $(awk '/number_of_executed_units/ { print $2 }' "$log") inputs"
  else
    status=1
    grep -E '^SUMMARY|runtime error|Test unit written' "$log" >&2 || tail "$log" >&2
    say "$target: mend that, and keep the input as tests/fuzz/inputs/$target/taken-WHAT or refused-WHAT"
  fi
done
exit "$status"
