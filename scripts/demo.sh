#!/usr/bin/env bash
source scripts/common.sh

(($# == 0)) || fail "demo takes no arguments"
[[ -x build/release/opdiff ]] || say "building opdiff; the first time takes a few minutes"
build release opdiff

command=(build/release/opdiff examples/port/target examples/port/golden)
echo "\$ ${command[*]}"
status=0
"${command[@]}" || status=$?
((status == 1)) || fail "the demo holds a fault, so opdiff should exit with 1, but it exited with $status"
