#!/usr/bin/env bash
# Checks the program against msprobe's recorded answers. The corpus is large, so it lies beside the repository.
source scripts/common.sh

checker=../shared/tools/check_corpus.py
if [[ ! -f $checker ]]; then
  say "WARNING: THE CORPUS CHECKS WERE NOT RUN, because $checker is absent"
  exit 0
fi

need_packages python3
build release opdiff
status=0
suite() { python3 "$checker" "$@" --opdiff build/release/opdiff || status=1; }

exactly_paired='debug_points|extra_call|md5_mix|recompute|resnet_gpu|stats_mix_bf16|stats_values'
exactly_paired+='|tensor_l0_fp16|tensor_mix_bf16|tensor_nan_inf|tensor_odd|two_ranks'

suite tensor-files
suite framework --allow tests/msprobe-differences.txt --case "^($exactly_paired)\$"
exit "$status"
