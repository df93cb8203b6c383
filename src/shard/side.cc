#include "shard/side.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "base/format.h"
#include "base/hash.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "run/claims.h"
#include "run/operators.h"
#include "shard/probe.h"

namespace opdiff::shard {
namespace {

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
  // Ranks that begin with the same layer are in one stage, though they may go on with other experts.
  const bool begin_alike =
      SameTensor(own[0].weight, others[0].weight) && first.ops[own[0].op].stem == other.ops[others[0].op].stem;
  size_t weights = 0;
  size_t inputs = 0;
  for (size_t i = 0; i < count; ++i) {
    if (may_have_stages && !begin_alike && first.ops[own[i].op].stem != other.ops[others[i].op].stem)
      return Parallelism::kPipeline;
    weights += own[i].weight->statistics == others[i].weight->statistics ? 1 : 0;
    inputs += SameTensor(own[i].input, others[i].input) && HoldsFloats(*own[i].input) ? 1 : 0;
  }
  if (weights == count) return Parallelism::kData;
  if (5 * inputs >= count) return Parallelism::kTensor;
  if (2 * weights >= count || (begin_alike && !SameTensor(own[0].input, others[0].input))) return Parallelism::kData;
  if (weights + inputs > 0 || SameTensor(own[0].input, others[0].input)) return Parallelism::kTensor;
  return may_have_stages ? Parallelism::kPipeline : Parallelism::kData;
}

// Whether two ranks hold the same weights, so that neither has experts of its own.
bool SameWeights(const Run& a, const Run& b) {
  const auto hash = [](const Layer& layer) { return HashOfStatistics(*layer.weight); };
  return std::ranges::equal(LayersOf(a), LayersOf(b), {}, hash, hash);
}

// What a rank gives its first layer, or null.
const Value* DataOf(const Run& run) {
  const std::vector<Layer> layers = LayersOf(run);
  return layers.empty() ? nullptr : layers[0].input;
}

// How far a cast can move the statistics of the data.
double CastOf(const Value& a, const Value& b) {
  return 4 * std::max({Floor(a.dtype()), Floor(b.dtype()), Floor(DType::kFloat32)});
}

bool OtherData(const Run& a, const Run& b) {
  const Value* one = DataOf(a);
  const Value* other = DataOf(b);
  return one != nullptr && other != nullptr &&
         Distance(StatisticsOf(*one), StatisticsOf(*other)) > CastOf(*one, *other);
}

// Whether two ranks exchange tensors in other ways, as under FSDP and DDP. Sums are left out, as one may be missing by
// a fault.
bool OtherExchanges(const Run& a, const Run& b) {
  std::set<std::string_view> kinds[2];
  for (size_t side = 0; side < 2; ++side) {
    const std::vector<Operator>& ops = (side == 0 ? a : b).ops;
    if (std::ranges::count(ops, OpKind::kCall, &Operator::kind) == 0) return false;
    for (const Operator& op : ops) {
      for (const std::string_view kind : {"allgather", "alltoall", "send"}) {
        if (op.Has(Trait::kCommunicates) && Contains(op.traits->type, kind)) kinds[side].insert(kind);
      }
    }
  }
  return kinds[0] != kinds[1];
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

bool ClaimOtherLayouts(const Run& a, const Run& b) {
  if (!a.claims || !b.claims) return false;
  const auto& [one, other] = std::tie(a.claims->seat, b.claims->seat);
  return a.claims->ranks != b.claims->ranks ||
         (one && other && (one->places != other->places || one->stages != other->stages));
}

// Nothing unless every rank names its seat, and each seat is taken equally often.
std::optional<RankGrid> ClaimedGrid(std::span<const Rank> ranks) {
  std::map<std::pair<int64_t, int64_t>, std::vector<uint32_t>> seated;
  RankGrid grid{0, 0};
  for (uint32_t index = 0; index < ranks.size(); ++index) {
    const RankClaims* claims = ranks[index].run.claims.get();
    if (claims == nullptr || !claims->seat) return std::nullopt;
    seated[{claims->seat->stage, claims->seat->place}].push_back(index);
    grid.tensor = std::max<size_t>(grid.tensor, claims->seat->places);
    grid.pipeline = std::max<size_t>(grid.pipeline, claims->seat->stages);
  }
  grid.data = ranks.size() / seated.size();
  if (seated.size() != grid.tensor * grid.pipeline ||
      std::ranges::any_of(seated, [&](const auto& seat) { return seat.second.size() != grid.data; }))
    return std::nullopt;
  grid.ranks.resize(ranks.size());
  for (const auto& [seat, members] : seated) {
    for (size_t batch = 0; batch < grid.data; ++batch)
      grid.ranks[(seat.first * grid.data + batch) * grid.tensor + seat.second] = members[batch];
  }
  return grid;
}

}  // namespace

uint64_t HashOfStatistics(const Value& value) {
  uint64_t hash = Mix(1, value.elements());
  for (const Scalar& statistic : value.statistics)
    hash = Mix(hash, std::bit_cast<uint64_t>(statistic.Number().value_or(0) + 0.0));
  return hash;
}

std::vector<Numbered> NumbersIn(std::string_view name) {
  constexpr int64_t kMostEntries = 1 << 24;
  std::vector<Numbered> numbers;
  for (const std::string_view part : Split(name, '.')) {
    const std::optional<int64_t> number = ParseCount(part);
    const auto at = static_cast<size_t>(part.data() - name.data());
    if (number && *number <= kMostEntries)
      numbers.push_back({name.substr(0, at), *number, name.substr(at + part.size())});
  }
  return numbers;
}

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

size_t Row::Lead() const {
  return static_cast<size_t>(std::ranges::find_if(held, [](const Operator* own) { return own != nullptr; }) -
                             held.begin());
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

bool Row::Vouches() const {
  return std::ranges::all_of(std::array{First(Role::kInput), First(Role::kOutput)}, [](const Cell* cell) {
    return cell != nullptr && cell->partner != nullptr && cell->partner->IsTensor() && HoldsFloats(*cell->lead) &&
           !cell->form.placement.local;
  });
}

bool Row::Reduces() const { return communicates() && Contains(type(), "reduce"); }

const Rank& Side::RankOf(size_t stage, size_t member) const {
  return ranks[grid.ranks[(stage * grid.data + BatchOf(member)) * grid.tensor + PlaceOf(member, Level::kTensor)]];
}

bool Side::ComparedAfter(size_t row) const {
  return std::ranges::any_of(std::span(rows).subspan(row + 1), [](const Row& later) {
    return later.partner != nullptr && !later.communicates() && later.op.phase == Phase::kForward;
  });
}

bool InStep(const Side& a, const Side& b, Level level) {
  return a.Width(level) > 1 && a.Width(level) == b.Width(level) &&
         (level == Level::kTensor || (a.passes == b.passes && !a.divides_otherwise));
}

std::string NameOf(const Row& row, const Cell& cell) {
  // The lead's own name ends with its role and slot.
  const size_t member = static_cast<size_t>(std::ranges::find(cell.held, cell.lead) - cell.held.begin());
  const Run& run = cell.RankOf(member).run;
  return Format("{}{}", row.op.name, run.NameOf(*cell.lead).substr(run.OperatorOf(*cell.lead).name.size()));
}

void MakeLocal(Row& row, Cell& cell) {
  for (Cell* own : {&cell, cell.partner}) {
    if (own != nullptr) own->form = {{.local = true}};
  }
  row.unreplayable = true;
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
  if (ClaimOtherLayouts(target, golden)) return true;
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

// That the first ranks differ may be a fault, or another implementation. So the others must bear it out: by being
// something else to their first rank, by holding the same data between them, or by all being data parallel.
bool LaidOutDifferently(const RankReader& target, const RankReader& golden, size_t count) {
  const Run first[] = {target(0), golden(0)};
  if (ClaimOtherLayouts(first[0], first[1])) return true;
  const bool other_data = OtherData(first[0], first[1]);
  const bool other_exchanges = OtherExchanges(first[0], first[1]);
  if (!other_data && !other_exchanges && !LaidOutDifferently(first[0], first[1])) return false;
  std::vector<Statistics> data[2];
  for (size_t rank = 1; rank < count; ++rank) {
    std::pair<Parallelism, bool> places[2];
    for (size_t side = 0; side < 2; ++side) {
      const Run run = (side == 0 ? target : golden)(rank);
      places[side] = {Relation(first[side], LayersOf(first[side]), run, true), SameWeights(first[side], run)};
      if (places[side].first == Parallelism::kData && DataOf(run) != nullptr)
        data[side].push_back(StatisticsOf(*DataOf(run)));
    }
    if (places[0] != places[1]) return true;
  }
  if (!other_data) return other_exchanges && data[0].size() + 1 == count;
  for (size_t side = 0; side < 2; ++side) data[side].push_back(StatisticsOf(*DataOf(first[side])));
  return Distance(Pooled(data[0]), Pooled(data[1])) <= CastOf(*DataOf(first[0]), *DataOf(first[1]));
}

bool DivideOtherwise(const Side& a, const Side& b) {
  if (a.grid.data == 1 || a.grid.data != b.grid.data) return false;
  const auto run = [](const Side& side, size_t batch) -> const Run& {
    return side.ranks[side.grid.ranks[batch * side.grid.tensor]].run;
  };
  return OtherData(run(a, 0), run(b, 0)) ||
         (a.grid.tensor == b.grid.tensor && a.grid.pipeline == b.grid.pipeline &&
          OtherExchanges(run(a, 0), run(b, 0))) ||
         SameWeights(run(a, 0), run(a, 1)) != SameWeights(run(b, 0), run(b, 1));
}

RankGrid InferGrid(std::span<const Rank> ranks, std::span<const Rank> other, const std::string& origin) {
  if (std::optional<RankGrid> claimed = ClaimedGrid(ranks)) return std::move(*claimed);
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
