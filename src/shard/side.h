// The ranks of one run, laid side by side. A member is one rank at work on one batch. A row holds each member's record
// of one operator, and a cell each member's record of one value.

#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "diagnose/diagnosis.h"
#include "run/operators.h"
#include "run/sharding.h"

namespace opdiff::shard {

struct Rank {
  std::optional<int64_t> number;
  Run run;
};

struct RankGrid {
  size_t tensor = 1;
  size_t pipeline = 1;
  size_t data = 1;
  bool stated = false;
  std::vector<uint32_t> ranks;  // Indices of ranks, by stage, then batch, then place in the tensor-parallel group.
};

// The two ways in which the members of a stage divide the work.
enum class Level : uint8_t { kTensor, kData };
inline constexpr Level kLevels[] = {Level::kTensor, Level::kData};

inline const Cut& CutAt(const Placement& placement, Level level) {
  return level == Level::kTensor ? placement.tensor : placement.data;
}
inline Cut& CutAt(Placement& placement, Level level) {
  return level == Level::kTensor ? placement.tensor : placement.data;
}

struct Cell;

// All that it takes to make one tensor from a cell.
struct Form {
  Placement placement;
  int64_t kept = 0;            // Of the sliced axis, if it is padded.
  size_t pick = 0;             // The member whose copy stands for the replicas.
  const Cell* bias = nullptr;  // Set along with Placement::with_bias.
  bool adds_copies = false;    // The gradient of a slice that several ranks hold is the sum of theirs.
  bool accumulated = false;    // A weight's gradient holds those of the rank's earlier micro-batches already.

  bool operator==(const Form&) const = default;

  bool Is(Level level, Cut::Kind kind) const { return CutAt(placement, level).kind == kind; }
  bool Has(Cut::Kind kind) const { return Is(Level::kTensor, kind) || Is(Level::kData, kind); }
  bool Divided() const { return Has(Cut::Kind::kSlice) || Has(Cut::Kind::kSum); }
  // Whether it gives a tensor that stands for its partner's.
  bool Placed() const { return !placement.local && !placement.misfit; }
};

struct Cell {
  const Side* side = nullptr;
  std::vector<const Value*> held;  // By member. Null where it lacks the value.
  const Value* lead = nullptr;     // The first of those.
  Role role = Role::kInput;
  std::string_view slot;
  size_t stage = 0;
  bool is_weight = false;
  bool is_gradient = false;
  bool of_weight = false;  // It is a weight's gradient.
  bool dealt = false;      // It is an expert's, so the ranks that do not hold that have no share in it.
  Cell* partner = nullptr;

  Form form;
  double error = 0;     // Of a probe against the partner; of the nearest copy, for replicas.
  bool stated = false;  // The settings gave its form.

  bool IsTensor() const { return lead->IsTensor(); }
  const Rank& RankOf(size_t member) const;
  // Whether the recorded statistics are equal within each group of this level.
  bool Alike(Level level) const;
  // Equal for the records of one tensor, wherever they are.
  uint64_t Identity() const;
};

struct Row {
  Operator op;  // As the joined run has it, but for its values.
  std::vector<const Operator*> held;
  std::vector<Cell*> cells;
  size_t stage = 0;
  Row* partner = nullptr;
  bool unreplayable = false;  // Its joined outputs need not follow from its joined inputs.
  bool dealt = false;         // It lies in an expert that only some ranks hold.
  bool stands_alone =
      false;               // It is a call that was set aside. All its values are one member's, so it can be replayed.
  bool optimizes = false;  // It is a call of an optimizer that was set aside.
  uint32_t forward = kNoIndex;  // The row of the same call's forward record.

  // The first member that has it.
  size_t Lead() const;
  std::string_view type() const { return op.traits->type; }
  bool communicates() const { return op.Has(Trait::kCommunicates); }
  // The first tensor of a role, or null.
  Cell* First(Role role) const;
  Cell* Find(Role role, std::string_view slot) const;
  // Whether it is a forward record with a matrix of weights.
  bool Weighted() const;
  // Whether it takes floats and gives floats that have partners, and so can vouch for what lies inside it.
  bool Vouches() const;
  // Whether it is a collective that adds.
  bool Reduces() const;
};

struct Side {
  std::string origin;
  std::vector<Rank> ranks;
  RankGrid grid;
  size_t passes = 1;               // The micro-batches of each rank that count as members.
  bool divides_otherwise = false;  // Its data-parallel ranks have other tokens or experts than the other side's.
  Detail detail = Detail::kElements;

  std::deque<Cell> cells;
  std::vector<Row> rows;
  std::vector<Cell*> by_value;  // Of the run that was last built from it.
  std::vector<RankFault> faults;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  std::vector<std::string> gaps;
  Arena names;
  std::deque<OperatorTraits> traits;  // Of operators whose types do not tell what the ranks show of them.

  size_t Width(Level level) const { return level == Level::kTensor ? grid.tensor : grid.data * passes; }
  size_t members() const { return Width(Level::kTensor) * Width(Level::kData); }
  bool Joined() const { return ranks.size() > 1 || passes > 1; }
  // How far apart the members of one group are.
  size_t Stride(Level level) const { return level == Level::kTensor ? 1 : grid.tensor; }
  size_t PlaceOf(size_t member, Level level) const { return member / Stride(level) % Width(level); }
  // The place of a member's rank among the data-parallel ones.
  size_t BatchOf(size_t member) const { return PlaceOf(member, Level::kData) / passes; }
  const Rank& RankOf(size_t stage, size_t member) const;
  // Whether a forward record that computes follows this row, and has a partner.
  bool ComparedAfter(size_t row) const;
};

// Whether both sides divide the work at this level among equally many, so that member can be held against member.
bool InStep(const Side& a, const Side& b, Level level);

// "Module.fc.Linear.forward.0.parameters.weight".
std::string NameOf(const Row& row, const Cell& cell);

// Takes a cell and its partner out of the comparison.
void MakeLocal(Row& row, Cell& cell);

// Equal for the records of one tensor.
uint64_t HashOfStatistics(const Value& value);

// A module's name around one of its numbers.
struct Numbered {
  std::string_view before;  // "Module.model.layers."
  int64_t number;
  std::string_view after;  // ".mlp.LlamaMLP"
};
std::vector<Numbered> NumbersIn(std::string_view name);

// Which ranks share a tensor, a batch or a stage. It is told from their weights and from what those were applied to.

// Also takes the learnt matrix of a plain product for a weight.
bool IsWeight(const Operator& op, const Value& value);

// The operators at which a run applies its first layer: one for each micro-batch.
std::vector<uint32_t> StartsOfPasses(const Run& run);

// Whether the first ranks of two runs do different shares of the work.
bool LaidOutDifferently(const Run& target, const Run& golden);

// The same for two runs that both have ranks 0 to `count` - 1. Each reader gives one rank's run, and few are held at
// once.
using RankReader = std::function<Run(size_t rank)>;
bool LaidOutDifferently(const RankReader& target, const RankReader& golden, size_t count);

// Whether, of two sides with equally many data-parallel ranks, like ranks have other tokens or other experts.
bool DivideOtherwise(const Side& a, const Side& b);

// `other` are the ranks of the other side. Both throw Error, naming `origin`, if the ranks form no grid.
RankGrid InferGrid(std::span<const Rank> ranks, std::span<const Rank> other, const std::string& origin);
RankGrid StatedGrid(size_t ranks, const ShardSettings::Widths& widths, const std::string& origin);

}  // namespace opdiff::shard
