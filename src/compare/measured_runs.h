#pragma once

#include <functional>

#include "compare/plan.h"
#include "diagnose/measurements.h"
#include "port/port.h"
#include "read/source.h"

namespace opdiff {

// What differs between commands in the stages that they share.
struct Stages {
  ReadOptions read_target;
  ReadOptions read_golden;
  std::function<void(Run& target, Run& golden)> prepare;  // Optional. It sees the runs before `pair` does.
  std::function<Pairing(const Run& target, const Run& golden)> pair;
  MeasureOptions measure;
  MeasureMemo* memo = nullptr;    // Optional. The steps of one comparison share it.
  std::optional<port::Job> port;  // If it is set, two implementations are compared through views.
  // If this is set, two checkpoints are compared as a conversion and its original.
  struct Checkpoints {
    bool pairs_by_content = true;
    bool allows_quantization = true;
  };
  std::optional<Checkpoints> checkpoints;
  GraphPaths graphs;
  std::function<std::string(std::string_view op)> explain_missing;  // Optional. See ascend::PairingOptions.
};

// Reads, pairs and measures. Throws Error if a run cannot be read.
MeasuredRuns MeasureRuns(const Plan& plan, const PlacePair& places, const Stages& stages, WorkerPool& pool,
                         Progress* progress);

}  // namespace opdiff
