#!/usr/bin/env bash
source scripts/common.sh

(($# == 0)) || fail "build takes no arguments"
build release opdiff
