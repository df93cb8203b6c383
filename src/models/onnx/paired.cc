#include "models/onnx/paired.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensor/decode.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

// A few thousand elements tell a partner from a stranger.
class Excerpts {
 public:
  explicit Excerpts(const Run& run) : run_(run), kept_(run.value_count()) {}

  const std::vector<float>& Of(const Value& value) {
    constexpr uint64_t kPieces = 7;
    constexpr uint64_t kPieceElements = 384;
    std::vector<float>& excerpt = kept_[value.id];
    if (!excerpt.empty()) return excerpt;
    const TensorPtr tensor = run_.open(value);
    const uint64_t stride = std::max(kPieceElements, tensor->elements() / kPieces + 1);
    for (uint64_t first = 0; first < tensor->elements(); first += stride) {
      const auto piece = ReadNumbers<float>(*tensor, first, std::min(kPieceElements, tensor->elements() - first));
      excerpt.insert(excerpt.end(), piece.begin(), piece.end());
    }
    return excerpt;
  }

 private:
  const Run& run_;
  std::vector<std::vector<float>> kept_;  // By id.
};

double RoughDistance(const std::vector<float>& target, const std::vector<float>& golden) {
  double off = 0;
  double size = 0;
  for (size_t i = 0; i < std::min(target.size(), golden.size()); ++i) {
    const double t = target[i];
    const double g = golden[i];
    if (!std::isfinite(t) || !std::isfinite(g) || (t <= kShallowMask && g <= kShallowMask)) continue;
    off += (t - g) * (t - g);
    size += g * g;
  }
  // Where nothing could be told apart, names and edges decide.
  return size > 0 ? std::sqrt(off / size) : off > 0 ? 1 : 0.9;
}

std::map<std::string, const Value*> OutputsByName(const Run& run) {
  std::map<std::string, const Value*> outputs;
  for (const Operator& op : run.ops) {
    for (const Value& value : op.values) {
      if (value.role == Role::kOutput) outputs[std::string(run.tensor_names[value.id])] = &value;
    }
  }
  return outputs;
}

bool Works(const OnnxNode* node) { return !node->constant && !OnlyRecodes(node->type); }

}  // namespace

PairedGraphs::PairedGraphs(const Recording& target, const Recording& golden, const NamePairs& certain, WorkerPool& pool)
    : target_(target),
      golden_(golden),
      certain_(certain),
      runs_{.target = target.ToRun(), .golden = golden.ToRun()},
      values_(OutputsByName(runs_.target)),
      by_id_(runs_.target.value_count()) {
  const std::map<std::string, const Value*> golden_values = OutputsByName(runs_.golden);
  for (const auto& [own, other] : certain) {
    const auto value = values_.find(own);
    if (value != values_.end() && !value->second->file.empty() && !golden_values.at(other)->file.empty())
      by_id_[value->second->id] = golden_values.at(other);
  }
  Excerpts target_excerpts(runs_.target);
  Excerpts golden_excerpts(runs_.golden);
  by_id_ = MatchGraphs(runs_.target, runs_.golden, by_id_, [&](const Value& own, const Value& other) {
    const std::vector<float>& ours = target_excerpts.Of(own);
    const std::vector<float>& theirs = golden_excerpts.Of(other);
    return ours == theirs ? 0 : RoughDistance(ours, theirs);
  });
  Measure(pool);
}

void PairedGraphs::Measure(WorkerPool& pool) {
  partners_.clear();
  golden_paired_.clear();
  for (const auto& [name, value] : values_) {
    if (const Value* partner = by_id_[value->id])
      golden_paired_.insert(partners_[name] = runs_.golden.tensor_names[partner->id]);
  }
  runs_.pairing = PairGraphs(runs_.target, runs_.golden, by_id_);
  runs_.measurements = MeasurePairs(runs_.target, runs_.golden, runs_.pairing, kForJudge, pool, nullptr);
  // A pattern that names any node of a region, on either side, selects the node at which it is judged.
  for (const auto& [name, partner] : partners_) {
    const uint32_t op = values_.at(name)->op;
    std::vector<std::string_view>& names = runs_.target.originals[op] = runs_.pairing.counterparts[op];
    for (const OnnxNode* node : RegionOf({name}).nodes) names.push_back(runs_.target.Keep(node->name));
  }
}

double PairedGraphs::ErrorOf(const std::string& tensor) const {
  const auto* metrics = runs_.measurements.Get<Metrics>(PairIndex(tensor));
  const bool measured = metrics != nullptr && metrics->nonfinite_mismatches == 0 &&
                        SameSqueezed(target_.Stored(tensor).shape, golden_.Stored(partners_.at(tensor)).shape);
  return measured ? metrics->RelativeError() : std::numeric_limits<double>::infinity();
}

std::vector<std::string> PairedGraphs::PairedOutputs(const OnnxNode& node) const {
  std::vector<std::string> outputs = node.outputs;
  std::erase_if(outputs, [&](const std::string& output) { return !partners_.contains(output); });
  return outputs;
}

OnnxRegion PairedGraphs::RegionOf(std::vector<std::string> tensors) const {
  return CutRegion(target_.graph(), std::move(tensors),
                   [&](const std::string& name) { return partners_.contains(name); });
}

OnnxRegion PairedGraphs::GoldenRegionOf(const OnnxRegion& region) const {
  std::vector<std::string> outputs;
  for (const std::string& output : region.outputs) {
    if (std::ranges::find(outputs, partners_.at(output)) == outputs.end()) outputs.push_back(partners_.at(output));
  }
  // A region that only recodes its input has no counterpart.
  const auto copies = [&](const std::string& input) {
    return partners_.contains(input) && partners_.at(input) == outputs[0];
  };
  if (std::ranges::any_of(region.inputs, copies)) return {.inputs = {outputs[0]}, .outputs = {outputs[0]}};
  return CutRegion(golden_.graph(), outputs, [&](const std::string& name) { return golden_paired_.contains(name); });
}

std::pair<const OnnxNode*, const OnnxNode*> PairedGraphs::MainNodes(const OnnxRegion& region) const {
  std::vector<const OnnxNode*> ours = region.nodes;
  std::vector<const OnnxNode*> theirs = GoldenRegionOf(region).nodes;
  for (std::vector<const OnnxNode*>* nodes : {&ours, &theirs}) {
    std::reverse(nodes->begin(), nodes->end());
    std::stable_partition(nodes->begin(), nodes->end(), Works);
    std::stable_partition(nodes->begin(), nodes->end(), [](const OnnxNode* node) {
      return Works(node) && (FamilyOf(node->type) == "MatMul" || FamilyOf(node->type) == "Conv");
    });
  }
  for (const OnnxNode* own : ours) {
    for (const OnnxNode* other : theirs) {
      if (Works(own) && FamilyOf(own->type) == FamilyOf(other->type) && (own == ours[0] || other == theirs[0]))
        return {own, other};
    }
  }
  return {ours.empty() ? nullptr : ours[0], theirs.empty() ? nullptr : theirs[0]};
}

void PairedGraphs::Unpair(const std::vector<std::string>& tensors, WorkerPool& pool) {
  for (const std::string& tensor : tensors) by_id_[values_.at(tensor)->id] = nullptr;
  Measure(pool);
}

}  // namespace opdiff
