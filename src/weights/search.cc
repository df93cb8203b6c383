#include "weights/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weights/names.h"

namespace opdiff::weights {
namespace {

// Weights that are this near to each other cannot be told apart, as norms that were never trained cannot.
constexpr double kTie = 1e-6;

int64_t LinesOf(const Link::Part& part) { return part.weight->readings[part.reading].lines; }

// The line of the whole that holds this one of a part. `offset` is where the part starts in each group.
int64_t PlaceOf(const Link& link, int64_t offset, int64_t lines, int64_t line) {
  const int64_t share = lines / link.groups;
  return line / share * (link.whole->readings[link.reading].lines / link.groups) + offset + line % share;
}

// Whether a few lines from all over a part are where the link has them.
bool Holds(const Link& link, const Link::Part& part, int64_t offset) {
  const int64_t lines = LinesOf(part);
  if (link.whole->IsVector()) {
    // The start of a vector runs over many lines.
    const std::vector<float>& source = part.weight->Start(0, 0);
    std::vector<float> own;
    std::vector<float> other;
    for (int64_t line = 0; line < std::ssize(source); ++line) {
      const std::vector<float>& start =
          link.whole->Start(0, PlaceOf(link, offset, lines, part.order.Inverse().SourceOf(line)));
      if (start.empty()) return false;
      own.push_back(start[0]);
      other.push_back(source[line]);
    }
    return Distance(own, other) < kSameLine;
  }
  return std::ranges::all_of(std::array<int64_t, 5>{1, 2, lines / 3, lines / 2 + 1, lines - 2}, [&](int64_t line) {
    return line < 0 || line >= lines ||
           Distance(link.whole->Start(link.reading, PlaceOf(link, offset, lines, line)),
                    part.weight->Start(part.reading, part.order.SourceOf(line))) < kSameLine;
  });
}

// Both sides may fuse two or three projections, one by blocks and the other by heads.
std::vector<RowOrder> OrdersOf(int64_t lines, bool is_only_part) {
  constexpr int64_t kLargestHead = 512;
  std::vector<RowOrder> orders = RotaryOrders(lines);
  orders.insert(orders.begin(), RowOrder());
  for (const int64_t blocks : {3, 2}) {
    for (int64_t head = 2; is_only_part && head <= kLargestHead && 2 * head * blocks <= lines; head += 2) {
      if (lines % (blocks * head) == 0)
        orders.insert(orders.end(), {{blocks, lines / blocks / head, head}, {lines / blocks / head, blocks, head}});
    }
  }
  return orders;
}

// Returns whether every part has one. The others keep the plain order.
bool FindOrders(Link& link) {
  bool has_all = true;
  int64_t offset = 0;
  for (Link::Part& part : link.parts) {
    const std::vector<RowOrder> orders = OrdersOf(LinesOf(part), link.parts.size() == 1);
    const auto found = std::ranges::find_if(orders, [&](const RowOrder& order) {
      return Holds(link, {part.weight, part.reading, order}, offset);
    });
    part.order = found == orders.end() ? RowOrder() : *found;
    has_all = has_all && found != orders.end();
    offset += LinesOf(part) / link.groups;
  }
  return has_all;
}

}  // namespace

Search::Search(const std::vector<const Weight*>& candidates) {
  for (const Weight* weight : candidates) {
    for (size_t reading = 0; reading < weight->readings.size(); ++reading)
      by_length_[weight->readings[reading].length].push_back({weight, reading});
  }
}

std::optional<Search::Found> Search::Nearest(const Link& link, int64_t line, bool plain) const {
  const Reading& own = link.whole->readings[link.reading];
  const auto alike = by_length_.find(own.length);
  if (alike == by_length_.end()) return std::nullopt;
  const std::vector<float>& start = link.whole->Start(link.reading, line);
  const auto likeness = [&](const Link::Part& part) {
    return std::pair(LinesOf(part) == own.lines, SharedWords(link.whole->name, part.weight->name));
  };
  std::optional<Found> best;
  for (const Link::Part& part : alike->second) {
    if ((part.reading == 0) != plain || LinesOf(part) % link.groups != 0 ||
        line + LinesOf(part) / link.groups > own.lines / link.groups)
      continue;
    const double distance = Distance(start, part.weight->Start(part.reading, 0));
    if (distance >= (best ? best->distance + kTie : kSameLine) ||
        std::ranges::count(link.parts, part.weight, &Link::Part::weight) > 0)
      continue;
    if (!best || distance < best->distance - kTie || likeness(part) > likeness(best->part)) best = {part, distance};
  }
  return best;
}

// `link` has its first part.
std::optional<Link> Search::Complete(Link link, bool plain) const {
  const int64_t lines = link.whole->readings[link.reading].lines;
  const int64_t first = LinesOf(link.parts[0]);
  for (; link.groups <= std::gcd(lines, first) && first < lines; ++link.groups) {
    if (std::gcd(lines, first) % link.groups != 0) continue;
    link.parts.resize(1);
    int64_t line = first / link.groups;
    while (const std::optional<Found> next = line < lines / link.groups ? Nearest(link, line, plain) : std::nullopt) {
      link.parts.push_back(next->part);
      line += LinesOf(next->part) / link.groups;
    }
    if (line == lines / link.groups && (FindOrders(link) || link.groups == 1)) return link;
  }
  link.groups = 1;
  link.parts.resize(1);
  if (!link.Fits()) return std::nullopt;
  FindOrders(link);
  return link;
}

std::optional<Link> Search::Find(const Weight& whole) const {
  std::optional<Link> best;
  // A line that is not a row costs a read for each number, so those are only tried if rows give nothing.
  for (const bool plain : {true, false}) {
    for (size_t reading = 0; reading < whole.readings.size(); ++reading) {
      Link link{&whole, reading};
      const std::optional<Found> first = Nearest(link, 0, plain);
      if (!first || (best && first->distance >= best->distance - kTie)) continue;
      link.parts = {first->part};
      link.distance = first->distance;
      if (std::optional<Link> found = Complete(std::move(link), plain)) best = std::move(found);
      // Other readings of a matrix have other lines, but those of more axes may share their first.
      if (best && whole.readings.size() == 2) return best;
    }
    if (best) break;
  }
  return best;
}

}  // namespace opdiff::weights
