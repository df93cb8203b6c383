#!/usr/bin/env bash
source scripts/common.sh

case "$*" in
  "")
    build release opdiff
    need_venv test
    rm -rf build/examples
    PYTHONPATH=.:tests/cli ORT_DISABLE_TELEMETRY=1 build/venv/test/bin/python examples/make_inputs.py build/examples
    echo "To try the manual's commands, run:"
    printf '  cd %q && export PATH=%q:%s OPDIFF_PYTHON=%q\n' \
      "$PWD/build/examples" "$PWD/build/release" "\$PATH" "$PWD/build/venv/test/bin/python"
    ;;
  --update)
    build python opdiff opdiff_python
    need_packages chromium fonts-dejavu-core
    need_venv test
    need_venv module
    export OPDIFF=$PWD/build/release/opdiff OPDIFF_UPDATE_MANUAL=1
    build/venv/test/bin/python -m pytest tests/cli/test_manual.py
    PYTHONPATH=build/release/python build/venv/module/bin/python -m pytest tests/python/test_examples.py
    build/venv/test/bin/python -m scripts.screenshot
    ;;
  *) fail "examples takes --update, or nothing" ;;
esac
