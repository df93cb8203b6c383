# Runs what was packaged as a user would: outside the checkout, on a copy of the demo.
# shellcheck shell=bash
source scripts/common.sh

trial=$(mktemp -d)
trap 'rm -rf "$trial"' EXIT
cp -r examples/demo/{target,golden} scripts/try_module.py "$trial"
unset PYTHONPATH OPDIFF_PYTHON

# The arguments start the program.
try_program() {
  local screen status=0
  rm -rf "$trial/out"
  screen=$(cd "$trial" && "$@" target golden -o out 2>&1) || status=$?
  [[ $status == 1 && $screen == *Functional.gelu.1.forward* && -s $trial/out/report.html ]] ||
    fail "$* did not report the demo's fault; it exited with $status and printed: $screen"
}

# The arguments start Python. The module must agree with the program that was tried last.
try_module() { (cd "$trial" && "$@" try_module.py) || fail "the module does not work in $*"; }

# Installs into a new environment of the Python named first; the other arguments are pip's.
try_install() {
  rm -rf "$trial/env"
  quietly "$1" -m venv "$trial/env"
  quietly "$trial/env/bin/python" -m pip install --no-compile "${@:2}"
  try_program "$trial/env/bin/opdiff"
  try_module "$trial/env/bin/python"
  say "${2##*/} works in $("$1" --version)"
}
