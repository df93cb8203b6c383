#!/usr/bin/env bash
source scripts/common.sh

if [[ ${1:-} == kernel ]]; then
  build bench kernel_bench
  exec build/release/bench/kernel_bench "${@:2}"
fi

# Help, or a mistyped option, should not cost the download of PyTorch.
need_packages python3 time
[[ " $* " != *" --help "* && " $* " != *" -h "* ]] || exec python3 -m bench --help
python3 -m bench --check-options "$@"

build bench opdiff read_files
[[ -n ${OPDIFF_BENCH_PYTHON:-} ]] || need_venv bench
exec "${OPDIFF_BENCH_PYTHON:-build/venv/bench/bin/python}" -m bench "$@"
