#!/usr/bin/env bash
# Installs opdiff with pip and this system's compiler. With ccache, the objects are those of build/release.
source scripts/try.sh

need_packages ccache
configure python
python=$(realpath build/venv/wheel/bin/python)
# ccache knows a compiler by its name, and scikit-build-core would choose another name for the same one.
CXX=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' build/release/CMakeCache.txt)
export CXX
werror=--config-setting=cmake.define.OPDIFF_WERROR=${OPDIFF_WERROR:-OFF}

if [[ $1 == git ]]; then
  need_packages git
  try_install "$python" "git+file://$PWD" "$werror"
else
  # This builds the source archive, and the wheel from that.
  quietly build/venv/wheel/bin/python -m build --no-isolation --outdir "$trial" "$werror"
  try_install "$python" "$trial"/*.whl
fi
