#include "compat/msprobe/first_difference.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compat/msprobe/entry_json.h"

namespace opdiff::msprobe {
namespace {

// Their outputs show memory that nobody has written yet.
bool IsPassedOver(const Operator& op) {
  if (op.kind != OpKind::kCall) return false;
  return Contains(op.name, "Torch.empty") || Contains(op.name, "Torch.fill") || Contains(op.name, "Tensor.__setitem__");
}

}  // namespace

void FirstDifference::AddRank(const MeasuredRuns& runs, const std::vector<uint8_t>& differs) {
  const int64_t rank = runs.id.rank.value_or(0);
  Stretches& stretches = stretches_[rank] = Stretches(1);
  std::vector<Communication>& communications = communications_[rank];
  size_t position = 0;
  for (size_t index = 0; index < runs.target.ops.size(); ++index) {
    const Operator& op = runs.target.ops[index];
    if (IsPassedOver(op)) continue;
    const bool communicates = op.Has(Trait::kCommunicates);
    const bool in_first_stretch = communications.empty();
    if (differs[index] != 0 && !stretches.back()) {
      const Suspect suspect{rank, std::string(op.name), DescribeEntry(runs, op), in_first_stretch ? 0 : position};
      stretches.back() = suspect;
      if (in_first_stretch && !communicates) before_communication_.push_back(suspect);
    }
    position = communicates ? 0 : position + 1;
    if (!communicates) continue;
    communications.push_back(CommunicationOf(runs.target, op, communications.size()));
    stretches.emplace_back();
  }
}

std::vector<Suspect> FirstDifference::Find() && {
  if (!before_communication_.empty()) return std::move(before_communication_);
  std::vector<Suspect> suspects = AmongCommunications();
  if (!suspects.empty()) return suspects;
  for (auto& [rank, stretches] : stretches_) {
    if (std::optional<Suspect>& last = stretches.back()) suspects.push_back(std::move(*last));
  }
  return suspects;
}

std::vector<Suspect> FirstDifference::AmongCommunications() {
  LinkCommunications(communications_);
  std::set<size_t> groups;
  for (const auto& [rank, calls] : communications_) {
    const Stretches& stretches = stretches_[rank];
    const Communication* lowest = nullptr;
    for (size_t i = 0; i < calls.size(); ++i) {
      if (stretches[i] && (lowest == nullptr || calls[i].layer < lowest->layer)) lowest = &calls[i];
    }
    if (lowest != nullptr) groups.insert(lowest->group);
  }
  std::map<std::pair<size_t, size_t>, std::vector<Suspect>> by_time;
  for (const auto& [rank, calls] : communications_) {
    for (size_t i = 0; i < calls.size(); ++i) {
      const std::optional<Suspect>& suspect = stretches_[rank][i];
      if (suspect && groups.contains(calls[i].group)) by_time[{calls[i].layer, suspect->position}].push_back(*suspect);
    }
  }
  return by_time.empty() ? std::vector<Suspect>() : std::move(by_time.begin()->second);
}

void WriteSuspects(const std::vector<Suspect>& suspects, const Path& path) {
  std::string text = "{";
  const Suspect* previous = nullptr;
  for (const Suspect& suspect : suspects) {
    if (previous != nullptr && previous->rank == suspect.rank) {
      text += ",\n";
    } else {
      text += Format("{}\n  \"rank_{}\": [\n", previous == nullptr ? "" : "\n  ],", suspect.rank);
    }
    text += suspect.json;
    previous = &suspect;
  }
  OutputFile file(path);
  file.Write(text + "\n  ]\n}\n");
  file.Commit();
}

}  // namespace opdiff::msprobe
