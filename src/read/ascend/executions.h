#pragma once

#include <vector>

#include "read/ascend/dump_set.h"

// Several files of one name may be the halves of one execution, copies of a model's input, or several executions.
namespace opdiff::ascend {

// `files` has, for each name, a record of each file, by timestamp. Gives one for each execution of an eager call or
// kernel, and one for each other name: its latest, which holds the `earlier` ones. They are in the order of time.
std::vector<Record> GatherExecutions(std::vector<std::vector<Record>> files);

// Where both devices ran an operator equally often, each execution becomes a record: "name", "name#2" and so on.
void SeparateExecutions(DumpSet& target, DumpSet& golden);

// An earlier execution is a loss, unless it holds just what the latest does.
void NoteDisplaced(DumpSet& dumps);

}  // namespace opdiff::ascend
