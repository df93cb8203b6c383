#include "match/keys.h"

#include <algorithm>
#include <numeric>

#include "match/likeness.h"
#include "match/sequence.h"

namespace opdiff {
namespace {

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
