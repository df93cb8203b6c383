#pragma once

#include "read/ascend/dump_set.h"
#include "read/ascend/rules.h"

namespace opdiff::ascend {

// Reads one dump, a folder of dumps, or any level of <time>/<device>/<model>/<model id>/<run index>/. A device is a
// rank and a run index a step; the folders of a model's subgraphs are parts of one run. Eager calls lie in the device's
// own folder, and are a run without a step. TorchAir puts worldsize<N>_global_rank<R>/ above the time, and R is then
// the rank. It refuses a tree with the dumps of several times, or with some outside the tree.
std::shared_ptr<const Reader> DeviceDumpReader();

// Reads the .pb or .quant files of the model that a device's was built from.
std::shared_ptr<const Reader> ModelOutputsReader();

// All that one side says by itself: the headers of its dumps, and its own graph.
struct DumpSide {
  std::shared_ptr<DumpSet> dumps;
  std::optional<Rules> graph;
  Path source_graph;   // The one that TorchAir saved beside a device's dumps, if any.
  bool is_fx = false;  // They are the nodes of an FX graph.
};

// It takes a model's outputs as .npy files too. `graph` may be empty. Throws Error if either cannot be read at all.
DumpSide ReadDumpSide(const RunPlace& place, const Path& graph, SliceKeys keys, WorkerPool& pool, bool literal = false);

// The graphs of an .om file, or of atc's JSON. Nothing if the path is anything else. Throws Error.
std::optional<CompiledModel> ReadIfCompiledModel(const Path& path);

}  // namespace opdiff::ascend
