#!/usr/bin/env bash
source scripts/common.sh

files=("$@")
if (($# == 0)); then
  need_packages git
  listed=$(git ls-files --cached --others --exclude-standard)
  mapfile -t files <<<"$listed"
fi

cpp=() python=() typed=() shell=() page=() scripts=()
for file in "${files[@]}"; do
  if [[ ! -f $file ]]; then
    (($# == 0)) || fail "$file: no such file; name files from the repository's root"
    continue
  fi
  file=${file#"$PWD"/}
  file=${file#./}
  case $file in
    *.cc | *.h) cpp+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py | *.pyi) python+=("$file") typed+=("$file") ;;
    *.js) page+=("$file") scripts+=("$file") ;;
    *.css | *.html) page+=("$file") ;;
    *.sh | dev | .ci/run) shell+=("$file") ;;
    *) (($# == 0)) || say "$file: no linter reads this kind of file" ;;
  esac
done

# Every linter runs, so that one pass shows all there is to fix.
failed=()
check() {
  local name=$1
  if "${@:2}"; then echo "$name: ok"; else failed+=("$name"); fi
}

if ((${#shell[@]} > 0)); then
  need_packages shellcheck
  check shellcheck shellcheck --external-sources "${shell[@]}"
fi
if ((${#python[@]} > 0)); then
  need_venv lint
  check "ruff check" build/venv/lint/bin/ruff check --quiet "${python[@]}"
  check "ruff format" build/venv/lint/bin/ruff format --quiet --diff "${python[@]}"
fi
if ((${#typed[@]} > 0)); then
  check mypy build/venv/lint/bin/mypy --no-error-summary "${typed[@]}"
fi
# Deno is one program that formats, lints and type-checks the report's page. It fetches nothing.
export DENO_NO_UPDATE_CHECK=1 DENO_DIR=$PWD/build/deno
deno() { build/venv/page/bin/deno "$1" --quiet --config src/report/page/deno.json "${@:2}"; }
if ((${#page[@]} > 0)); then
  need_venv page
  check "deno fmt" deno fmt --check "${page[@]}"
fi
if ((${#scripts[@]} > 0)); then
  check "deno lint" deno lint "${scripts[@]}"
  check "deno check" deno check --no-remote --no-npm "${scripts[@]}"
fi
if ((${#cpp[@]} > 0)); then
  configure lint clang-format-14 clang-tidy-14 python3
  check layers python3 scripts/layers.py
  check clang-format clang-format-14 --dry-run --Werror "${cpp[@]}"
  check clang-tidy python3 scripts/tidy.py build/lint "${cpp[@]}"
fi

if ((${#failed[@]} > 0)); then
  printf '%s: FAILED\n' "${failed[@]}"
  exit 1
fi
