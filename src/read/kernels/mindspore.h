// What MindSpore dumps of a static graph's kernels, which msprobe calls level L2:
//
//   rank_<r>/<net>/<graph>/<iteration>/<type>.<name>.<task>.<stream>.<time>.<input|output>.<slot>.<format>.<dtype>.npy
//   rank_<r>/<net>/<graph>/<iteration>/statistic.csv                      a row for each tensor, in place of its file
//   rank_<r>/execution_order/ms_execution_order_graph_<graph>.csv         the graph's kernels
//   rank_<r>/execution_order/ms_global_execution_order_graph_<graph>.csv  the iterations in which it ran
//
// At jit_level O2 the files lie in rank_<r>/<time>/step_<n>/. An iteration is a step, and its graphs are one run.

#pragma once

#include "read/kernels/listing.h"

namespace opdiff::kernels {

// It takes any level of those trees, or the folder above them.
std::shared_ptr<const Reader> MindSporeReader();

}  // namespace opdiff::kernels
