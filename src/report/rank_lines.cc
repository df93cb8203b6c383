#include "report/rank_lines.h"

#include "base/format.h"
#include "base/text.h"
#include "judge/ranks/across.h"
#include "report/words.h"

namespace opdiff {
namespace {

constexpr size_t kRangesShown = 12;
constexpr size_t kWaysShown = 4;

std::string SpreadText(const Spread& spread, const Finding& finding) {
  const std::string when = spread.step && spread.step != finding.run.step ? Format(" in step {}", *spread.step) : "";
  if (spread.recorded) return Format("{}{} through {}", RanksText(spread.ranks), when, spread.through);
  return Format("{}{}, first in {}; the exchange was not recorded", RanksText(spread.ranks), when, spread.through);
}

void AddSpreadLines(const Finding& finding, std::vector<EvidenceLine>& lines) {
  const std::vector<Spread>& spread = finding.others.spread;
  std::vector<int64_t> rest;
  for (size_t i = 0; i < spread.size(); ++i) {
    if (i < kWaysShown) {
      lines.push_back({"reaches", SpreadText(spread[i], finding), true});
    } else {
      rest.insert(rest.end(), spread[i].ranks.begin(), spread[i].ranks.end());
    }
  }
  SortRanks(rest);
  if (!rest.empty()) lines.push_back({"reaches", RanksText(rest) + " after that", true});
}

std::string ReplicaText(const OtherRanks& others) {
  const std::string gap =
      others.replica_error > 0 ? Format("at least {} off", ErrorText(others.replica_error)) : "by its checksum not";
  return Format("it is {} that of {}, which it should equal{}", gap, RanksText(others.replicas),
                others.by_majority ? "" : "; there is no majority, and this one is further from the golden");
}

}  // namespace

std::string RanksText(const std::vector<int64_t>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t start = 0, end = 0, shown = 0; start < ranks.size(); start = ++end, ++shown) {
    if (shown == kRangesShown) return Format("{} and {} more", text, Grouped(ranks.size() - start));
    while (end + 1 < ranks.size() && ranks[end + 1] == ranks[end] + 1) ++end;
    text += Format("{}{}", start > 0 ? ", " : "", ranks[start]);
    if (end > start) text += Format("-{}", ranks[end]);
  }
  return text;
}

void AddRankLines(const Finding& finding, std::vector<EvidenceLine>& lines) {
  const OtherRanks& others = finding.others;
  const std::vector<int64_t> ranks = RanksOf(finding);
  if (!others.sound.empty()) lines.push_back({"sent", Format("nothing wrong came from {}", RanksText(others.sound))});
  if (!others.replicas.empty()) lines.push_back({"replicas", ReplicaText(others)});
  if (ranks.size() > 1) lines.push_back({"found on", RanksText(ranks), true});
  AddSpreadLines(finding, lines);
  if (others.shared && ranks.size() > 1) {
    lines.push_back({"doubt",
                     "these ranks hold the same wrong tensor, so if they exchange it here, one of them alone may be at "
                     "fault; record the calls too, to see which"});
  }
  if (!others.unseen.empty()) {
    lines.push_back({"doubt", Format("{} {} not compared, and the error may come from there", RanksText(others.unseen),
                                     others.unseen.size() == 1 ? "was" : "were")});
  }
}

}  // namespace opdiff
