#!/usr/bin/env bash
source scripts/common.sh

if [[ ${1:-} == kernel ]]; then
  build bench kernel_bench
  exec build/release/bench/kernel_bench "${@:2}"
fi

if [[ ${1:-} == report ]]; then
  need_packages chromium fonts-dejavu-core time
  need_venv test
  build release opdiff
  exec build/venv/test/bin/python -m bench.report_page "${@:2}"
fi

export ORT_DISABLE_TELEMETRY=1
module=bench
if [[ ${1:-} =~ ^(accuracy|checkpoints|lockstep|models|paths|ranks|record|scale|sglang)$ ]]; then
  module=bench.$1
  shift
fi

# Help, or a mistyped option, should not cost the download of PyTorch.
need_packages python3 time
[[ " $* " != *" --help "* && " $* " != *" -h "* ]] || exec python3 -m "$module" --help

if [[ $module != bench && $module != bench.scale ]]; then
  needs=$(python3 -m "$module" --list-needs "$@")
  [[ $needs != *build* ]] || build release opdiff
  [[ $needs != *reading* ]] || build bench opdiff read_files
  if [[ $needs == *module* ]]; then
    build python opdiff_python
    export PYTHONPATH=$PWD/build/release/python
  fi
  [[ $needs == *packages* ]] || exec python3 -m "$module" "$@"
else
  python3 -m "$module" --check-options "$@"
  build bench opdiff read_files slow_storage
fi
if [[ -z ${OPDIFF_BENCH_PYTHON:-} ]]; then
  need_venv bench
  if [[ $module == bench.sglang ]]; then
    need_venv sglang
    PYTHONPATH=$(echo "$PWD"/build/venv/sglang/lib/python*/site-packages)
    export PYTHONPATH
  fi
fi
exec "${OPDIFF_BENCH_PYTHON:-build/venv/bench/bin/python}" -m "$module" "$@"
