#include "shard/side.h"

#include <algorithm>
#include <bit>
#include <map>

#include "base/format.h"
#include "base/hash.h"
#include "base/text.h"
#include "run/operators.h"

namespace opdiff::shard {
namespace {

uint64_t HashOfStatistics(const Value& value) {
  uint64_t hash = Mix(1, value.elements());
  for (const Scalar& statistic : value.statistics)
    hash = Mix(hash, std::bit_cast<uint64_t>(statistic.Number().value_or(0) + 0.0));
  return hash;
}

// A forward operator with a matrix of weights.
struct Layer {
  uint32_t op = 0;
  const Value* weight = nullptr;
  const Value* input = nullptr;  // May be null.
};

std::vector<Layer> LayersOfKind(const Run& run, OpKind kind) {
  std::vector<Layer> layers;
  for (uint32_t index = 0; index < run.ops.size(); ++index) {
    const Operator& op = run.ops[index];
    if (op.kind != kind || op.phase != Phase::kForward) continue;
    Layer layer{index};
    for (const Value& value : op.values) {
      if (!value.IsTensor() || value.role == Role::kOutput) continue;
      const Value*& first = IsWeight(op, value) ? layer.weight : layer.input;
      if (first == nullptr && (&first == &layer.input || value.shape().size() > 1)) first = &value;
    }
    if (layer.weight != nullptr) layers.push_back(layer);
  }
  return layers;
}

// Those that are modules, or if there are none, those that are calls.
std::vector<Layer> LayersOf(const Run& run) {
  std::vector<Layer> modules = LayersOfKind(run, OpKind::kModule);
  return modules.empty() ? LayersOfKind(run, OpKind::kCall) : modules;
}

// Constant tensors, such as new biases, are equal by chance.
bool SameTensor(const Value* a, const Value* b) {
  return a != nullptr && b != nullptr && a->statistics == b->statistics && a->elements() == b->elements() &&
         !(a->statistics[kMax] == a->statistics[kMin]);
}

size_t Depth(const Run& run) { return LayersOf(run).size() / std::max<size_t>(StartsOfPasses(run).size(), 1); }

// What another rank is to the first.
Parallelism Relation(const Run& first, std::span<const Layer> own, const Run& other, bool may_have_stages) {
  const std::vector<Layer> others = LayersOf(other);
  const size_t count = std::min(own.size(), others.size());
  if (count == 0) return own.size() == others.size() ? Parallelism::kTensor : Parallelism::kPipeline;
  size_t weights = 0;
  size_t inputs = 0;
  for (size_t i = 0; i < count; ++i) {
    if (may_have_stages && first.ops[own[i].op].stem != other.ops[others[i].op].stem) return Parallelism::kPipeline;
    weights += own[i].weight->statistics == others[i].weight->statistics ? 1 : 0;
    inputs += SameTensor(own[i].input, others[i].input) && HoldsFloats(*own[i].input) ? 1 : 0;
  }
  if (weights == count) return Parallelism::kData;
  if (5 * inputs >= count) return Parallelism::kTensor;
  if (2 * weights >= count) return Parallelism::kData;
  if (weights + inputs > 0 || SameTensor(own[0].input, others[0].input)) return Parallelism::kTensor;
  return may_have_stages ? Parallelism::kPipeline : Parallelism::kData;
}

// By Parallelism: how far from the first rank those lie that differ from it in that alone.
using Offsets = std::array<std::vector<size_t>, 3>;

// Nothing unless each of the first `count` ranks, and no other, has one place.
std::optional<RankGrid> GridOf(const Offsets& offsets, size_t count) {
  const auto& [tensor, pipeline, data] = offsets;
  RankGrid grid{tensor.size(), pipeline.size(), data.size()};
  std::vector<bool> taken(count);
  for (const size_t stage : pipeline) {
    for (const size_t batch : data) {
      for (const size_t place : tensor) {
        const size_t rank = stage + batch + place;
        if (rank >= count || taken[rank]) return std::nullopt;
        taken[rank] = true;
        grid.ranks.push_back(static_cast<uint32_t>(rank));
      }
    }
  }
  return grid.ranks.size() == count ? std::optional(grid) : std::nullopt;
}

// Where no operator has weights, tensors of the same name stand in for them.
bool SizesDiffer(const Run& target, const Run& golden) {
  std::map<std::string_view, const Value*> outputs;
  for (const Operator& op : golden.ops) outputs[op.name] = FirstTensor(op, Role::kOutput);
  return std::ranges::any_of(target.ops, [&](const Operator& op) {
    const Value* own = FirstTensor(op, Role::kOutput);
    return own != nullptr && outputs[op.name] != nullptr && own->elements() != outputs[op.name]->elements();
  });
}

}  // namespace

const Rank& Cell::RankOf(size_t member) const { return side->RankOf(stage, member); }

bool Cell::Alike(Level level) const {
  for (size_t member = 0; member < held.size(); ++member) {
    if (side->PlaceOf(member, level) == 0) continue;
    const Value* before = held[member - side->Stride(level)];
    if (held[member] == nullptr || before == nullptr) continue;
    if (held[member]->statistics != before->statistics || held[member]->shape() != before->shape()) return false;
  }
  return true;
}

uint64_t Cell::Identity() const {
  uint64_t hash = 0;
  for (const Value* value : held) hash = Mix(hash, value == nullptr ? 0 : HashOfStatistics(*value));
  return hash;
}

Cell* Row::First(Role role) const {
  const auto found =
      std::ranges::find_if(cells, [&](const Cell* cell) { return cell->role == role && cell->IsTensor(); });
  return found == cells.end() ? nullptr : *found;
}

Cell* Row::Find(Role role, std::string_view slot) const {
  const auto found =
      std::ranges::find_if(cells, [&](const Cell* cell) { return cell->role == role && cell->slot == slot; });
  return found == cells.end() ? nullptr : *found;
}

bool Row::Weighted() const {
  return op.phase == Phase::kForward &&
         std::ranges::any_of(cells, [](const Cell* cell) { return cell->is_weight && cell->lead->shape().size() > 1; });
}

bool Row::Reduces() const { return communicates() && Contains(type(), "reduce"); }

const Rank& Side::RankOf(size_t stage, size_t member) const {
  const size_t batch = PlaceOf(member, Level::kData) / passes;
  return ranks[grid.ranks[(stage * grid.data + batch) * grid.tensor + PlaceOf(member, Level::kTensor)]];
}

bool Side::ComparedAfter(size_t row) const {
  return std::ranges::any_of(std::span(rows).subspan(row + 1), [](const Row& later) {
    return later.partner != nullptr && !later.communicates() && later.op.phase == Phase::kForward;
  });
}

bool InStep(const Side& a, const Side& b, Level level) {
  return a.Width(level) > 1 && a.Width(level) == b.Width(level) && (level == Level::kTensor || a.passes == b.passes);
}

std::string NameOf(const Row& row, const Cell& cell) {
  // The lead's own name ends with its role and slot.
  const size_t member = static_cast<size_t>(std::ranges::find(cell.held, cell.lead) - cell.held.begin());
  const Run& run = cell.RankOf(member).run;
  return Format("{}{}", row.op.name, run.NameOf(*cell.lead).substr(run.OperatorOf(*cell.lead).name.size()));
}

bool IsWeight(const Operator& op, const Value& value) {
  const bool learnt = op.traits->type == "matmul" && op.phase == Phase::kForward && value.role == Role::kInput &&
                      value.slot == "1" && value.shape().size() == 2 && value.requires_grad != false;
  return value.IsTensor() && (learnt || op.IsWeight(value));
}

std::vector<uint32_t> StartsOfPasses(const Run& run) {
  const std::vector<Layer> layers = LayersOf(run);
  std::vector<uint32_t> starts;
  for (const Layer& layer : layers) {
    const Operator& op = run.ops[layer.op];
    const Operator& first = run.ops[layers[0].op];
    if (op.stem == first.stem && layer.weight->statistics == layers[0].weight->statistics) starts.push_back(layer.op);
  }
  return starts;
}

bool LaidOutDifferently(const Run& target, const Run& golden) {
  for (const OpKind kind : {OpKind::kModule, OpKind::kCall}) {
    const std::vector<Layer> a = LayersOfKind(target, kind);
    const std::vector<Layer> b = LayersOfKind(golden, kind);
    const size_t count = std::min(a.size(), b.size());
    if (count == 0) continue;
    if (10 * count < 9 * std::max(a.size(), b.size())) return true;
    size_t inputs = 0;
    for (size_t i = 0; i < count; ++i) {
      if (a[i].weight->elements() != b[i].weight->elements()) return true;
      const bool both = a[i].input != nullptr && b[i].input != nullptr;
      inputs += both && a[i].input->elements() != b[i].input->elements() ? 1 : 0;
    }
    return 2 * inputs >= count;
  }
  return SizesDiffer(target, golden);
}

RankGrid InferGrid(std::span<const Rank> ranks, std::span<const Rank> other, const std::string& origin) {
  const Run& first = ranks[0].run;
  const std::vector<Layer> layers = LayersOf(first);
  const bool may_have_stages = other.size() > 1 || Depth(first) != Depth(other[0].run);
  Offsets offsets = {{{0}, {0}, {0}}};
  // A grid is regular, so a rank that is a sum of known offsets needs no look.
  std::vector<bool> placed(ranks.size());
  for (size_t rank = 1; rank < ranks.size(); ++rank) {
    if (placed[rank]) continue;
    const auto kind = static_cast<size_t>(Relation(first, layers, ranks[rank].run, may_have_stages));
    offsets[kind].push_back(rank);
    for (const size_t a : offsets[(kind + 1) % 3]) {
      for (const size_t b : offsets[(kind + 2) % 3]) {
        if (rank + a + b < ranks.size()) placed[rank + a + b] = true;
      }
    }
  }
  if (std::optional<RankGrid> grid = GridOf(offsets, ranks.size())) return std::move(*grid);
  Fail(
      "{}: its {} fit no layout, as they look like part of tp {} x pp {} x dp {}; copy any rank that is missing, or "
      "state the layout under layouts in the settings file",
      origin, Counted(ranks.size(), "rank"), offsets[0].size(), offsets[1].size(), offsets[2].size());
}

RankGrid StatedGrid(size_t ranks, const ShardSettings::Widths& widths, const std::string& origin) {
  Offsets offsets = {{{0}, {0}, {0}}};
  size_t stride = 1;
  for (const auto& [kind, width] : widths) {
    for (size_t place = 1; place < std::min(static_cast<size_t>(width), ranks + 1); ++place)
      offsets[static_cast<size_t>(kind)].push_back(place * stride);
    stride *= offsets[static_cast<size_t>(kind)].size();
  }
  std::optional<RankGrid> grid = GridOf(offsets, ranks);
  if (!grid) {
    Fail("{}: has {}, but the settings say {}; copy any rank that is missing, or correct the settings", origin,
         Counted(ranks, "rank"), WidthsText(widths));
  }
  grid->stated = true;
  return std::move(*grid);
}

}  // namespace opdiff::shard
