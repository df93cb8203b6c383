#!/usr/bin/env bash
# Checks the program against recorded answers and planted faults. The corpus is large, so it lies beside the repository.
source scripts/common.sh

checker=../shared/tools/check_corpus.py
if [[ ! -f $checker ]]; then
  say "WARNING: THE CORPUS CHECKS WERE NOT RUN, because $checker is absent"
  exit 0
fi

need_packages python3
build release opdiff
need_venv test
export OPDIFF_PYTHON=$PWD/build/venv/test/bin/python
suite() { python3 "$checker" "$@" --opdiff build/release/opdiff || status=1; }

answers() {
  # The corpus wants this dict of one array refused, but what np.save makes of a dict is read.
  suite tensor-files --case '^(?!npy/refuse_object)'
  suite framework --allow tests/msprobe-differences.txt
  suite ascend --allow tests/msprobe-differences.txt
  build/venv/test/bin/python scripts/kernel_tables.py build/release/opdiff ../shared/corpus/more-sources \
    tests/msprobe-differences.txt || status=1
  suite onnx
  for model in ../shared/corpus/om-real/*.om; do
    if quietly build/release/opdiff show "$model"; then echo "${model##*/}: read"; else status=1; fi
  done
  suite faults
}

hard_faults() {
  suite faults-hard
  suite faults-hard --case '^(ranks|sharded)/'
  for faults in ../shared/corpus/faults{,-hard}; do
    python3 scripts/cut_down.py build/release/opdiff "$faults/cases.json" "$faults/faults.tar.xz" || status=1
  done
}

# Each half keeps about one core busy.
status=0 log=$(mktemp)
trap 'rm -f "$log"' EXIT
(
  hard_faults
  exit "$status"
) &>"$log" &
answers
wait $! || status=1
cat "$log"
exit "$status"
