#include "judge/ranks/rank_map.h"

#include <algorithm>

#include "judge/ranks/names.h"

namespace opdiff {
namespace {

constexpr size_t kStepsKept = 8;
constexpr size_t kRowsKept = 4096;  // But always one step.
constexpr size_t kEventsKept = 8;   // In a row.

}  // namespace

std::string WayOf(const RankState& member, const Arrival& arrival) {
  const Link::End& at = arrival.at;
  return at.name != kNoIndex ? NameList::At(member.trace->names, at.name) : at.candidate->finding->tensor;
}

RankMap::Row MapRow(const RankState& member, const Reach& reach) {
  const RankTrace& trace = *member.trace;
  RankMap::Row row{.run = trace.run, .ops = trace.ops, .cells = trace.cells};
  if (reach.arrival)
    row.events.push_back(
        {static_cast<uint32_t>(reach.arrival->at.moment / 2), WayOf(member, *reach.arrival), reach.arrival->from});
  for (const Candidate& candidate : member.candidates) {
    if (candidate.status != Candidate::Status::kStands) continue;
    row.cells.at(size_t{candidate.site.op} * row.cells.size() / row.ops).state = State::kFaulty;
    if (row.events.size() < kEventsKept) row.events.push_back({candidate.site.op, candidate.finding->op});
  }
  return row;
}

void TrimMap(RankMap& map) {
  std::vector<RankMap::Row>& rows = map.rows;
  std::vector<size_t> starts;
  size_t faulty = SIZE_MAX;
  for (size_t row = 0; row < rows.size(); ++row) {
    if (row == 0 || rows[row].run.step != rows[row - 1].run.step) starts.push_back(row);
    if (!rows[row].events.empty()) faulty = std::min(faulty, starts.size() - 1);
  }
  const size_t steps = starts.size();
  if (steps == 0) return;
  starts.push_back(rows.size());
  size_t first = faulty == SIZE_MAX ? 0 : faulty;
  size_t end = first + 1;
  const auto fit = [&](size_t from, size_t to) {
    return to - from <= kStepsKept && starts[to] - starts[from] <= kRowsKept;
  };
  while (end < steps && fit(first, end + 1)) ++end;
  while (first > 0 && fit(first - 1, end)) --first;
  rows.resize(starts[end]);
  rows.erase(rows.begin(), rows.begin() + static_cast<ptrdiff_t>(starts[first]));
  map.steps_left_out += steps - (end - first);
}

}  // namespace opdiff
