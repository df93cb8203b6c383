// What msprobe dumps of a model that TorchAir compiles. The device's dumps have the graph that GE was given beside
// them, and the golden is most often each node of the FX graph, run eagerly:
//
//   msprobe_ge_dump/dynamo_original_<graph>_rank_<r>_pid_<p>_ts_<time>.txt
//   msprobe_ge_dump/worldsize<N>_global_rank<r>/<time>/<device>/<model>/<model id>/<token>/
//   msprobe_fx_dump/worldsize<N>_global_rank<r>/<model>/<token>/<node>-<target>.<INPUT|OUTPUT>.<k>.<time>.npy
//
// Older trees lack the worldsize level, and their FX files lie in data_dump/<token + 1>/gm_<time>_dump/. A token is a
// step. The steps of a second graph, as of decoding after a prefill, go on from those of the first.

#pragma once

#include "read/ascend/dump_set.h"

namespace opdiff::ascend {

// It takes any level of an FX tree.
std::shared_ptr<const Reader> FxDumpReader();

// Throws no Error.
bool HoldsFxDumps(const Path& folder);

// Each node is a record, which is called "<node>-<target>". Throws Error if the folder has none.
std::shared_ptr<DumpSet> ReadFxDumps(const Path& folder, WorkerPool& pool);

// The R of worldsize<N>_global_rank<R>.
std::optional<int64_t> GlobalRankOf(const Path& folder);

// The one of msprobe_ge_dump and msprobe_fx_dump that the folder holds, or else the folder. Throws Error for both.
Path TorchAirRoot(const Path& folder);

// The graph from which TorchAir compiled the run in this folder. Empty if none lies where it should. Throws no Error.
Path FindTorchAirGraph(const Path& folder);

// Gives each graph steps of its own, if the device's dumps are TorchAir's.
void SeparateGraphs(Source& source);

// The token of a run in either tree.
int64_t TokenOf(const Path& folder);

}  // namespace opdiff::ascend
