#pragma once

#include <map>
#include <set>
#include <string>

#include "diagnose/measurements.h"
#include "match/graph_match.h"
#include "models/onnx/recording.h"

namespace opdiff {

// The names of tensors of the target, with those of the golden that they stand for.
using NamePairs = std::map<std::string, std::string>;

// The recordings of two graphs, paired and measured. They must outlive it.
class PairedGraphs {
 public:
  // `certain` pairs the models' inputs, and as many of their outputs as have a known partner.
  PairedGraphs(const Recording& target, const Recording& golden, const NamePairs& certain, WorkerPool& pool);

  const Recording& target() const { return target_; }
  const Recording& golden() const { return golden_; }
  const MeasuredRuns& runs() const { return runs_; }
  MeasuredRuns& runs() { return runs_; }
  const NamePairs& partners() const { return partners_; }

  bool IsCertain(const std::string& tensor) const { return certain_.contains(tensor); }
  // Of a tensor of the target, into Pairing::values.
  size_t PairIndex(const std::string& tensor) const { return runs_.pairing.IndexOf(*values_.at(tensor)); }
  // The relative error that a paired tensor has built up; infinite if its size or its finite places differ.
  double ErrorOf(const std::string& tensor) const;

  std::vector<std::string> PairedOutputs(const OnnxNode& node) const;
  // The target's nodes that make these tensors from paired ones.
  OnnxRegion RegionOf(std::vector<std::string> tensors) const;
  // The golden's nodes that do the same.
  OnnxRegion GoldenRegionOf(const OnnxRegion& region) const;
  // The node that does a region's real work, as against recoding and scaling; first the target's, then the golden's.
  std::pair<const OnnxNode*, const OnnxNode*> MainNodes(const OnnxRegion& region) const;

  // Gives up pairs that proved to hold the same thing in other forms.
  void Unpair(const std::vector<std::string>& tensors, WorkerPool& pool);

 private:
  void Measure(WorkerPool& pool);

  const Recording& target_;
  const Recording& golden_;
  NamePairs certain_;
  MeasuredRuns runs_;
  std::map<std::string, const Value*> values_;
  GraphPartners by_id_;
  NamePairs partners_;
  std::set<std::string> golden_paired_;
};

}  // namespace opdiff
