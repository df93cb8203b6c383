#include "match/keys.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "match/sequence.h"
#include "run/operators.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

uint32_t Mix(uint32_t hash, uint64_t item) {
  return static_cast<uint32_t>(((hash + item + 1) * 0x9e3779b97f4a7c15U) >> 32);
}
uint32_t Hash(std::string_view text) { return static_cast<uint32_t>(std::hash<std::string_view>()(text)); }

// Only the count of elements is hashed, so that [batch, tokens, width] fits [batch * tokens, width].
uint32_t SizeHash(const Value* value) { return value == nullptr ? 0 : Mix(0, value->elements()); }

// MindSpore's operators are here of one kind with PyTorch's. PlainType keeps them apart, as their arguments differ.
std::string_view KindOf(const Operator& op) {
  const std::string_view type = op.traits->type;
  if (op.path == "Primitive") return type.substr(type.rfind('.') + 1);  // As in Primitive.norm.RmsNorm.
  return type == "flashattentionscore" ? "fusionattention" : type;
}

Features FeaturesOf(const Operator& op) {
  const Value* output = FirstTensor(op, Role::kOutput);
  const Value* input = FirstTensor(op, Role::kInput);
  const Value* operand = nullptr;
  uint32_t parameter_shapes = 0;
  for (const Value& value : op.values) {
    if (!value.IsTensor() || value.role == Role::kOutput || &value == input) continue;
    if (value.role == Role::kParameter) parameter_shapes += SizeHash(&value);
    if (operand == nullptr || value.elements() > operand->elements()) operand = &value;
  }
  return {.type = Mix(Hash(KindOf(op)), static_cast<uint64_t>(op.kind)),
          .path = Hash(op.path),
          .output_shape = SizeHash(output),
          .input_shape = SizeHash(input),
          .parameter_shapes = parameter_shapes,
          .name = Hash(op.name),
          .is_module = op.kind == OpKind::kModule,
          .takes_indices = input != nullptr && HoldsIntegers(*input),
          .output = FingerprintOf(output),
          .input = FingerprintOf(input),
          .operand = FingerprintOf(operand)};
}

// 0 for unrelated values, and 1 more for each factor of 4 by which they are closer.
float Closeness(float distance) {
  constexpr float kExponentUnit = 1 << 23;
  const float log2 = static_cast<float>(std::bit_cast<int32_t>(distance + 1e-4F)) / kExponentUnit - 127;
  return std::max(0.0F, -log2 / 2);
}

constexpr size_t kPhaseCount = 3;

// The free operators of one run, grouped by name and phase.
class Groups {
 public:
  template <typename IsFree>
  Groups(const Run& run, const std::vector<OpKey>& keys, size_t name_count, IsFree is_free)
      : group_of_(keys.size(), kNoIndex), starts_(name_count * kPhaseCount + 1) {
    for (uint32_t index = 0; index < keys.size(); ++index) {
      if (keys[index].name == kNoIndex || !is_free(index)) continue;
      group_of_[index] = keys[index].name * kPhaseCount + static_cast<uint32_t>(run.ops[index].phase);
      ++starts_[group_of_[index]];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    members_.resize(starts_.back());
    for (auto index = static_cast<uint32_t>(keys.size()); index-- > 0;) {
      if (group_of_[index] != kNoIndex) members_[--starts_[group_of_[index]]] = index;
    }
  }

  size_t count() const { return starts_.size() - 1; }
  uint32_t GroupOf(uint32_t index) const { return group_of_[index]; }
  std::span<const uint32_t> Members(size_t group) const {
    return std::span(members_).subspan(starts_[group], starts_[group + 1] - starts_[group]);
  }

 private:
  std::vector<uint32_t> group_of_;
  std::vector<uint32_t> starts_;
  std::vector<uint32_t> members_;
};

std::vector<bool> TakenGolden(const Run& golden, const std::vector<Partner>& partners) {
  std::vector<bool> taken(golden.ops.size());
  for (const Partner& partner : partners) {
    if (partner.golden != kNoIndex) taken[partner.golden] = true;
  }
  return taken;
}

class KeyPairer {
 public:
  KeyPairer(const Run& target, const Run& golden, const Keys& keys, bool only_from_file, std::vector<Partner>& partners)
      : target_(target),
        golden_(golden),
        keys_(keys),
        partners_(partners),
        target_groups_(target, keys.target, keys.name_count,
                       [&](uint32_t index) {
                         return partners[index].golden == kNoIndex && (!only_from_file || keys.target[index].from_file);
                       }),
        golden_groups_(golden, keys.golden, keys.name_count,
                       [taken = TakenGolden(golden, partners)](uint32_t index) { return !taken[index]; }) {}

  void InTurn(bool only_equal_counts) {
    for (size_t group = 0; group < target_groups_.count(); ++group) {
      if (only_equal_counts && target_groups_.Members(group).size() != golden_groups_.Members(group).size()) continue;
      GroupInTurn(group);
    }
  }

  void ByNumber(bool with_calls) {
    std::vector<std::pair<int64_t, uint32_t>> numbered;
    std::vector<size_t> taken;  // At the first of each number, how many with that number have a partner.
    for (size_t group = 0; group < target_groups_.count(); ++group) {
      const std::span<const uint32_t> members = target_groups_.Members(group);
      if (members.empty()) continue;
      const Operator& first = target_.ops[members[0]];
      if (!with_calls && first.kind == OpKind::kCall) continue;
      if (first.phase == Phase::kBackward && first.kind != OpKind::kSaved) {
        GroupInTurn(group);
        continue;
      }
      numbered.clear();
      for (const uint32_t index : golden_groups_.Members(group)) numbered.emplace_back(keys_.golden[index].call, index);
      std::sort(numbered.begin(), numbered.end());
      taken.assign(numbered.size() + 1, 0);
      // A renamed operator may claim the same golden one as its namesake, and what the user wrote counts for more.
      for (const bool from_file : {true, false}) {
        for (const uint32_t index : members) {
          const OpKey& key = keys_.target[index];
          if (key.from_file != from_file) continue;
          const auto start = static_cast<size_t>(
              std::lower_bound(numbered.begin(), numbered.end(), std::pair(key.call, uint32_t{0})) - numbered.begin());
          const size_t next = start + taken[start];
          if (next == numbered.size() || numbered[start].first != key.call || numbered[next].first != key.call)
            continue;
          ++taken[start];
          Pair(index, numbered[next].second);
        }
      }
    }
  }

  void Aligned() {
    const Sequence target = SequenceOf(target_, target_groups_, golden_groups_);
    const Sequence golden = SequenceOf(golden_, golden_groups_, target_groups_);
    const SequenceScores scores{[&](size_t i, size_t j) {
                                  const bool same_key = target.features[i].type == golden.features[j].type;
                                  return same_key ? 1 + Likeness(target.features[i], golden.features[j]) : 0;
                                },
                                [&](size_t i, size_t j) { return Evident(target.features[i], golden.features[j]); }};
    for (const auto& [i, j] : AlignSequences(target.ops.size(), golden.ops.size(), scores)) {
      Pair(target.ops[i], golden.ops[j]);
    }
  }

 private:
  struct Sequence {
    std::vector<uint32_t> ops;
    std::vector<Features> features;
  };

  // Leaves out what cannot pair, so that the two sequences keep in step.
  static Sequence SequenceOf(const Run& run, const Groups& own, const Groups& other) {
    Sequence sequence{.features = FeaturesOf(run)};
    for (uint32_t index = 0; index < run.ops.size(); ++index) {
      const uint32_t group = own.GroupOf(index);
      if (group == kNoIndex || other.Members(group).empty() || run.ops[index].kind == OpKind::kSaved) continue;
      Features& features = sequence.features[sequence.ops.size()] = sequence.features[index];
      features.type = group;
      sequence.ops.push_back(index);
    }
    return sequence;
  }

  void GroupInTurn(size_t group) {
    const std::span<const uint32_t> target = target_groups_.Members(group);
    const std::span<const uint32_t> golden = golden_groups_.Members(group);
    for (size_t i = 0; i < std::min(target.size(), golden.size()); ++i) Pair(target[i], golden[i]);
  }

  void Pair(uint32_t target, uint32_t golden) { partners_[target] = {golden, PairReason::kMapping}; }

  const Run& target_;
  const Run& golden_;
  const Keys& keys_;
  std::vector<Partner>& partners_;
  Groups target_groups_;
  Groups golden_groups_;
};

}  // namespace

Fingerprint FingerprintOf(const Value* value) {
  Fingerprint print{};
  print.numbers.fill(std::numeric_limits<float>::quiet_NaN());
  if (value == nullptr || value->elements() == 0) return print;
  // A mask's depth depends on the dtype, and says nothing of the operator.
  const bool masked = value->statistics[kMin].Number().value_or(0) <= kPossiblyMask;
  for (size_t i = 0; i < (masked ? 1 : kStatisticCount); ++i) {
    const std::optional<double> number = value->statistics[i].Number();
    if (!number || !(std::abs(*number) < 1e37)) continue;
    print.numbers[i] =
        static_cast<float>(i == kNorm ? *number / std::sqrt(static_cast<double>(value->elements())) : *number);
  }
  return print;
}

float Fingerprint::DistanceTo(const Fingerprint& other) const {
  // Like fmax, this passes over what is unknown, but it costs no call.
  const auto larger = [](float a, float b) { return b > a || std::isnan(a) ? b : a; };
  float extent = 0;
  float extremes = 0;
  for (const Statistic i : {kMax, kMin}) {
    extent = larger(extent, std::abs(numbers[i]) + std::abs(other.numbers[i]));
    extremes = larger(extremes, std::abs(numbers[i] - other.numbers[i]));
  }
  const float moments =
      larger(std::abs(numbers[kMean] - other.numbers[kMean]), std::abs(numbers[kNorm] - other.numbers[kNorm]));
  const float distance = larger(extremes / extent, moments / (numbers[kNorm] + other.numbers[kNorm]));
  return distance > 0 ? std::min(2 * distance, 1.0F) : 0;
}

std::vector<Features> FeaturesOf(const Run& run) {
  std::vector<Features> features;
  features.reserve(run.ops.size());
  for (const Operator& op : run.ops) features.push_back(FeaturesOf(op));
  return features;
}

float Likeness(const Features& target, const Features& golden) {
  const bool same_type = target.type == golden.type;
  if (target.is_module != golden.is_module || (!same_type && !target.is_module)) return 0;
  const bool same_output = target.output_shape == golden.output_shape;
  const bool same_input = target.input_shape == golden.input_shape;
  const bool same_path = target.is_module && target.path == golden.path;
  const bool same_name = target.name == golden.name;
  const bool same_parameters = target.parameter_shapes == golden.parameter_shapes;
  if (!same_output && !same_name && !(same_type && (same_path || (same_input && same_parameters)))) return 0;
  const float output_distance = same_output ? target.output.DistanceTo(golden.output) : 1;
  // A module may have another class and another path, but then something else must speak for it.
  if (!same_type && !same_path &&
      !(same_input && same_parameters && (target.parameter_shapes != 0 || output_distance < 0.1F))) {
    return 0;
  }
  const auto points = [](bool same, float worth) { return same ? worth : 0; };
  return points(same_type, 1) + points(same_path, 1) + points(same_output, 1) + points(same_input, 0.5F) +
         points(same_parameters, 0.5F) + points(same_name, 0.1F) + Closeness(output_distance) / 2 +
         points(same_input, Closeness(target.input.DistanceTo(golden.input)) / 2) +
         Closeness(target.operand.DistanceTo(golden.operand)) / 2;
}

bool Evident(const Features& target, const Features& golden) {
  constexpr float kClose = 0.02F;
  return target.SameForm(golden) && target.output.DistanceTo(golden.output) < kClose &&
         target.input.DistanceTo(golden.input) < kClose && target.operand.DistanceTo(golden.operand) < kClose;
}

uint32_t NameTable::Add(std::string_view name) {
  if (const uint32_t number = Find(name); number != kNoIndex) return number;
  names_.push_back(arena_.Copy(name));
  return numbers_[names_.back()] = static_cast<uint32_t>(names_.size() - 1);
}

uint32_t NameTable::Find(std::string_view name) const {
  const auto found = numbers_.find(name);
  return found == numbers_.end() ? kNoIndex : found->second;
}

void PairByKeys(const Run& target, const Run& golden, const Keys& keys, KeyRule rule, std::vector<Partner>& partners) {
  const auto free_ops = [&] { return KeyPairer(target, golden, keys, rule == KeyRule::kAsHints, partners); };
  switch (rule) {
    case KeyRule::kByNumber:
      return free_ops().ByNumber(true);
    case KeyRule::kInTurn:
      return free_ops().InTurn(false);
    case KeyRule::kAligned:
      free_ops().Aligned();
      // A module's path identifies it even where it ran out of order.
      return free_ops().ByNumber(false);
    case KeyRule::kAsHints:
      free_ops().InTurn(true);
      return free_ops().Aligned();
  }
}

}  // namespace opdiff
