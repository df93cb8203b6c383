#include <algorithm>
#include <cmath>
#include <set>

#include "base/format.h"
#include "diagnose/difference.h"
#include "formats/protobuf.h"
#include "models/inputs/convert.h"
#include "models/numbers.h"
#include "models/onnx/differences.h"
#include "tensor/blocks.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

constexpr uint64_t kMostListed = 8;
constexpr uint64_t kMostTransposedElements = 4 << 20;

// A weight as the numbers that it stands for.
struct Weight {
  std::string name;
  std::string reader;  // The family of the node that reads it; empty if that only decodes it.
  TensorPtr numbers;
  std::optional<CodedWeight> coded;
  double noise = 0;  // The distance that its precision explains.
  bool packed = false;
  size_t slot = 0;  // Among its reader's inputs.
};

Weight PlainWeight(const OnnxWeight& weight, std::string reader) {
  const TensorPtr numbers = OpenWeight(weight);
  return {weight.name,
          std::move(reader),
          numbers,
          std::nullopt,
          2 * Floor(numbers->dtype()) * RangeOf(*numbers).norm,
          weight.type.packed()};
}

bool IsReal(const OnnxWeight& weight) { return weight.type.dtype() && !IsComplex(*weight.type.dtype()); }

std::vector<Weight> WeightsOf(const OnnxGraph& graph, const OnnxRegion& region) {
  std::vector<Weight> weights;
  std::set<const OnnxWeight*> seen = {nullptr};
  for (const CodedWeight& coded : CodedWeights(graph, region.nodes)) {
    seen.insert({coded.codes, coded.scales, coded.zeros});
    if (const TensorPtr numbers = Decoded(coded)) {
      const double step_norm = RangeOf(*Decoded(coded, /*steps=*/true)).norm;
      weights.push_back({coded.codes->name, "", numbers, coded, step_norm * (numbers->elements() < 64 ? 0.55 : 0.4)});
    }
  }
  std::vector<const OnnxGraph*> graphs = {&graph};  // A body comes after the graphs whose weights it may read.
  for (const auto& [own_graph, node] : WithInnerNodes(graph, region.nodes)) {
    if (own_graph != graphs.back()) graphs.push_back(own_graph);
    for (size_t input = 0; input < node->inputs.size(); ++input) {
      const OnnxWeight* weight = own_graph->Weight(node->inputs[input]);
      for (size_t outer = 0; weight == nullptr && outer < graphs.size(); ++outer)
        weight = graphs[outer]->Weight(node->inputs[input]);
      if (!seen.insert(weight).second || !IsReal(*weight)) continue;
      // The bias of an integer kernel has no scale of its own to decode it with.
      if (weight->type.dtype() == DType::kInt32 && FamilyOf(node->type) != node->type) continue;
      weights.push_back(
          PlainWeight(*weight, OnlyRecodes(node->type) && input == 0 ? "" : std::string(FamilyOf(node->type))));
      weights.back().slot = input;
    }
  }
  return weights;
}

// Null unless it is a matrix that is small enough to hold.
TensorPtr Transposed(const TensorPtr& tensor) {
  if (tensor->shape().size() != 2 || tensor->elements() > kMostTransposedElements) return nullptr;
  const auto numbers = std::make_shared<std::vector<float>>(ReadNumbers<float>(*tensor, 0, tensor->elements()));
  const uint64_t rows = tensor->shape()[0];
  const uint64_t columns = tensor->shape()[1];
  return Filled({tensor->shape()[1], tensor->shape()[0]}, [=](uint64_t first, std::span<double> out) {
    for (uint64_t at = first; at < first + out.size(); ++at)
      out[at - first] = (*numbers)[at % rows * columns + at / rows];
  });
}

std::string ValuesText(const Tensor& tensor) {
  std::string text;
  for (const double number : ReadNumbers<double>(tensor, 0, tensor.elements())) {
    text += text.empty() ? "" : ", ";
    text += IsExact(tensor.dtype()) ? Format("{:.0f}", number) : Format("{:.6g}", number);
  }
  return tensor.elements() == 1 ? text : "[" + text + "]";
}

std::string WorstElement(const Tensor& own, const Tensor& other) {
  double worst = -1;
  uint64_t place = 0;
  double values[2] = {};
  ForEachBlock<double>(own, [&](uint64_t first, const std::vector<double>& ours) {
    const std::vector<double> theirs = ReadNumbers<double>(other, first, ours.size());
    for (size_t i = 0; i < ours.size(); ++i) {
      const double off = ours[i] == theirs[i] ? 0 : std::abs(ours[i] - theirs[i]);
      if (!(off <= worst) && !std::isnan(worst))
        std::tie(worst, place, values[0], values[1]) = std::tuple(off, first + i, ours[i], theirs[i]);
    }
  });
  Shape index = other.shape();
  for (size_t axis = index.size(); axis-- > 0; place /= other.shape()[axis])
    index[axis] = static_cast<int64_t>(place % other.shape()[axis]);
  return Format("at {} it is {:.6g}, against {:.6g}", ShapeText(index), values[0], values[1]);
}

class WeightPair {
 public:
  WeightPair(const Weight& own, const Weight& other, WorkerPool& pool) : own_(own), other_(other), pool_(pool) {
    theirs_ = other.numbers;
    const Shape& shape = theirs_->shape();
    if (shape.size() == 2 && shape != own.numbers->shape() && own.numbers->shape() == Shape{shape[1], shape[0]})
      theirs_ = Transposed(theirs_);
    if (theirs_ == nullptr || theirs_->elements() != own.numbers->elements()) return;
    range_ = RangeOf(*theirs_);
    metrics_ = MeasureBesideMasks(own.numbers, theirs_, range_.has_masks, pool);
  }

  const Weight& own() const { return own_; }
  const Weight& other() const { return other_; }
  bool Agrees() const { return metrics_ && Near(*metrics_); }
  // Lower for the likelier partners.
  std::tuple<bool, bool, double> Order() const {
    return {!Agrees(), own_.name != other_.name, metrics_ ? std::fmin(metrics_->RelativeError(), 1e9) : 1e9};
  }

  std::string Sentence() const {
    const std::string golden = own_.name == other_.name ? "the golden" : "the golden's " + other_.name;
    const auto few = [](const Weight& weight) { return weight.numbers->elements() <= kMostListed; };
    if (few(own_) && few(other_))
      return Format("{} is {}, against {} in {}", own_.name, ValuesText(*own_.numbers), ValuesText(*other_.numbers),
                    golden);
    if (!metrics_) {
      return Format("weight {} has shape {}, against {} in {}", own_.name, ShapeText(own_.numbers->shape()),
                    ShapeText(other_.numbers->shape()), golden);
    }
    if (const std::optional<double> factor = Factor()) {
      if (!own_.coded)
        return Format("weight {} is {:.3g} times that in {}: {}", own_.name, *factor, golden,
                      WorstElement(*own_.numbers, *theirs_));
      const OnnxWeight& scales = *own_.coded->scales;
      const double first = ReadNumbers<double>(*OpenWeight(scales), 0, 1)[0];
      return Format("scale {} {} {:.4g}, {:.3g} times the {:.4g} that would give {}", scales.name,
                    scales.elements() == 1 ? "is" : "starts with", first, *factor, first / *factor,
                    own_.name == other_.name ? "the golden's weight" : golden);
    }
    const TensorPtr flipped = theirs_ == other_.numbers ? Transposed(theirs_) : nullptr;
    if (flipped != nullptr && Near(Measure(*own_.numbers, *flipped, {}, pool_)))
      return Format("weight {} is the transpose of that in {}", own_.name, golden);
    return Format("weight {}{} is {:.3g}% off that in {}: {}", own_.name,
                  own_.coded ? Format(", with its scale {},", own_.coded->scales->name) : "",
                  100 * metrics_->RelativeError(), golden, WorstElement(*own_.numbers, *theirs_));
  }

  // The golden's numbers in the layout of the target's. Null if they are not as many.
  TensorPtr Theirs() const { return metrics_ ? theirs_ : nullptr; }

  // Unlike Agrees, this sees one wrong element among millions. Neither weight is coded.
  bool EachElementAgrees(const ConstantRules& rules) const {
    if (!metrics_) return false;
    // The metrics leave out whatever looks like a mask.
    if (!range_.has_masks && metrics_->differing == 0 && metrics_->nonfinite_mismatches == 0) return true;
    const bool is_mask = rules.masks.contains(own_.name);
    DType narrowest = own_.numbers->dtype();
    for (const DType dtype : {theirs_->dtype(), rules.precision.value_or(narrowest)}) {
      if (IsFloat(narrowest) && UnitRoundoff(dtype) > UnitRoundoff(narrowest)) narrowest = dtype;
    }
    const double rms = range_.norm / std::sqrt(static_cast<double>(theirs_->elements()));
    return !AnyBlock<double>(*own_.numbers, [&](uint64_t first, const std::vector<double>& ours) {
      return !std::ranges::equal(ours, ReadNumbers<double>(*theirs_, first, ours.size()),
                                 [&](double a, double b) { return SameConstant(a, b, narrowest, is_mask, rms); });
    });
  }

  // Whether some rows of a coded table are wrong while others are right. A quantizer may clip a few elements of a row,
  // and a table that was scaled has no right row.
  bool HasStrayRows() const {
    const Weight& coded = own_.coded ? own_ : other_;
    const Shape& shape = own_.numbers->shape();
    if (!metrics_ || shape.size() != 2 || shape != other_.numbers->shape()) return false;
    const TensorPtr steps = Decoded(*coded.coded, /*steps=*/true);
    std::vector<int64_t> strays(shape[0]);
    ForEachBlock<double>(*own_.numbers, [&](uint64_t first, const std::vector<double>& ours) {
      const std::vector<double> theirs = ReadNumbers<double>(*theirs_, first, ours.size());
      const std::vector<double> step = ReadNumbers<double>(*steps, first, ours.size());
      for (size_t i = 0; i < ours.size(); ++i)
        strays[(first + i) / shape[1]] += std::abs(ours[i] - theirs[i]) > 1.5 * std::abs(step[i]) ? 1 : 0;
    });
    return std::ranges::min(strays) == 0 && 4 * std::ranges::max(strays) > shape[1];
  }

 private:
  bool Near(const Metrics& metrics) const {
    // Converters keep tiny constants from vanishing in float16.
    const double tiny = own_.numbers->dtype() == DType::kFloat16 ? 2e-7 : 0;
    return metrics.nonfinite_mismatches == 0 &&
           (metrics.distance <= own_.noise + other_.noise || metrics.max_absolute_error <= tiny);
  }

  // Set if a common factor is all that is wrong.
  std::optional<double> Factor() const {
    const double across = metrics_->target_norm * std::sqrt(std::max(0.0, 1 - metrics_->cosine * metrics_->cosine));
    if (!(across <= own_.noise + other_.noise + 1e-6 * metrics_->target_norm) || !(std::abs(metrics_->cosine) > 0.9))
      return std::nullopt;
    return metrics_->cosine * metrics_->target_norm / metrics_->golden_norm;
  }

  const Weight& own_;
  const Weight& other_;
  WorkerPool& pool_;
  TensorPtr theirs_;
  ValueRange range_;  // Of theirs.
  std::optional<Metrics> metrics_;
};

bool MayPair(const Weight& own, const Weight& other) {
  const bool same_place =
      own.reader == other.reader || ((own.reader.empty() || other.reader.empty()) && own.numbers->elements() > 1);
  return own.name == other.name || (same_place && own.numbers->elements() == other.numbers->elements() &&
                                    IsExact(own.numbers->dtype()) == IsExact(other.numbers->dtype()));
}

void ForEachWeightPair(const OnnxGraph& target_graph, const OnnxRegion& target, const OnnxGraph& golden_graph,
                       const OnnxRegion& golden, WorkerPool& pool,
                       const std::function<void(const WeightPair&)>& visit) {
  constexpr size_t kMostPairs = 2000;
  const std::vector<Weight> ours = WeightsOf(target_graph, target);
  const std::vector<Weight> theirs = WeightsOf(golden_graph, golden);
  const bool by_name_alone = ours.size() * theirs.size() > kMostPairs;
  std::multimap<std::tuple<bool, bool, double>, WeightPair> pairs;
  for (const Weight& own : ours) {
    for (const Weight& other : theirs) {
      // A fused node reads the weights of several kinds of node.
      const bool may_agree = own.numbers->elements() == other.numbers->elements() && own.numbers->elements() > 1;
      if (by_name_alone ? own.name != other.name : !MayPair(own, other) && !may_agree) continue;
      WeightPair pair(own, other, pool);
      pairs.emplace(pair.Order(), pair);
    }
  }
  std::set<const Weight*> taken;
  for (const auto& [order, pair] : pairs) {
    if (taken.contains(&pair.own()) || taken.contains(&pair.other())) continue;
    taken.insert({&pair.own(), &pair.other()});
    visit(pair);
  }
}

bool IsArgument(const Weight& weight) {
  return IsExact(weight.numbers->dtype()) && weight.numbers->elements() <= kMostListed;
}

// Whether the weight is a table, of which an input selects some rows.
bool IsTable(const Weight& weight) {
  const std::string_view reader = weight.coded ? FamilyOf(weight.coded->reader->type) : std::string_view(weight.reader);
  return ((reader == "Gather" || reader == "Slice") && weight.slot == 0) || reader == "EmbedLayerNormalization";
}

}  // namespace

bool SameConstant(double own, double other, DType narrowest, bool is_mask, double scale) {
  // A converter may fold constants in float32 and in another order.
  constexpr double kLeastShare = 1e-5;
  // Converters keep the constants of a float16 model within these.
  constexpr double kTiny = 2e-7;
  constexpr double kHuge = 1e4;
  if (own == other || (std::isnan(own) && std::isnan(other))) return true;
  if (IsExact(narrowest)) return false;
  if (is_mask && own <= kShallowMask && other <= kShallowMask) return true;
  const double off = std::abs(own - other);
  const double smaller = (own < 0) == (other < 0) ? std::min(std::abs(own), std::abs(other)) : 0;
  const bool clamped = smaller >= kHuge && std::max(std::abs(own), std::abs(other)) > kLargestFloat16;
  if (narrowest == DType::kFloat16 && (off <= kTiny || clamped)) return true;
  if (smaller >= -kSurelyMask) return true;  // Both stand for infinity.
  return std::isfinite(off) &&
         off <= std::max(2 * UnitRoundoff(narrowest), kLeastShare) * std::max(std::abs(other), scale);
}

void CompareWeights(const OnnxGraph& target_graph, const OnnxRegion& target, const OnnxGraph& golden_graph,
                    const OnnxRegion& golden, WorkerPool& pool, RegionDifferences& differences) {
  ForEachWeightPair(target_graph, target, golden_graph, golden, pool, [&](const WeightPair& pair) {
    if (pair.Agrees()) return;
    (IsArgument(pair.own()) ? differences.arguments : differences.weights).push_back(pair.Sentence());
  });
}

std::vector<UnequalWeight> UnequalWeights(const OnnxGraph& target_graph, const OnnxRegion& target,
                                          const OnnxGraph& golden_graph, const OnnxRegion& golden,
                                          const ConstantRules& rules, WorkerPool& pool) {
  std::vector<UnequalWeight> unequal;
  ForEachWeightPair(target_graph, target, golden_graph, golden, pool, [&](const WeightPair& pair) {
    const Weight& own = pair.own();
    const Weight& other = pair.other();
    const bool is_table = IsTable(own) || IsTable(other);
    TensorPtr replacement;
    if (own.coded || other.coded) {
      if (!is_table || !pair.HasStrayRows()) return;
    } else if (pair.Theirs() == nullptr) {
      if (!is_table || own.numbers->shape().size() < 2) return;
    } else {
      if (own.packed || pair.EachElementAgrees(rules)) return;
      replacement = Converted(pair.Theirs(), own.numbers->dtype(), own.numbers->shape());
    }
    unequal.push_back({own.name, own.reader, pair.Sentence(), IsArgument(own) && !IsTable(own), replacement});
  });
  return unequal;
}

std::optional<std::string> WeightDifference(const OnnxWeight& own, const OnnxWeight& other, const ConstantRules& rules,
                                            WorkerPool& pool) {
  const bool same_shape = own.shape == other.shape;
  if (!IsReal(own) || !IsReal(other)) {
    if (same_shape && own.type.number == other.type.number && SameBytes(own.message, other.message))
      return std::nullopt;
    return Format("{} is not stored as the golden's {} is", own.name, other.name);
  }
  const Weight ours = PlainWeight(own, "");
  const Weight theirs = PlainWeight(other, "");
  const WeightPair pair(ours, theirs, pool);
  if (!pair.EachElementAgrees(rules)) return pair.Sentence();
  if (same_shape || own.elements() == 1) return std::nullopt;
  return Format("weight {} has shape {}, against {} in the golden", own.name, ShapeText(own.shape),
                ShapeText(other.shape));
}

}  // namespace opdiff
