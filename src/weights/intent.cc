#include "weights/intent.h"

#include <algorithm>
#include <map>
#include <set>

#include "weights/names.h"
#include "weights/roles.h"

namespace opdiff::weights {
namespace {

// Each family is set against every other.
constexpr size_t kMostFamilies = 2000;

bool IsSquare(const Weight& weight) {
  const Shape& shape = weight.tensor->shape();
  return shape.size() == 2 && shape[0] == shape[1] && !weight.IsVector();
}

// The links of the same weight of each layer.
struct Family {
  std::vector<Link*> links;
  Roles own;
  Roles held;  // Those of its parts.
};

bool MayChangeParts(const Family& a, const Family& b) {
  const auto shape = [](const Link::Part& part) -> const Shape& { return part.weight->tensor->shape(); };
  return std::ranges::equal(a.links, b.links, [&](const Link* x, const Link* y) {
    return std::ranges::equal(x->parts, y->parts, {}, shape, shape);
  });
}

// Whether each one's name is more like that of what the other holds.
bool AreCrossed(const Family& a, const Family& b) {
  const auto shared = [](const Family& whole, const Family& part) {
    return SharedWords(FamilyOf(whole.links[0]->whole->name), FamilyOf(part.links[0]->parts[0].weight->name));
  };
  return (a.own.DistanceTo(b.held) < a.own.DistanceTo(a.held) && b.own.DistanceTo(a.held) < b.own.DistanceTo(b.held)) ||
         (shared(a, b) > shared(a, a) && shared(b, a) > shared(b, b));
}

// Contents cannot show that gate and up have changed places in every layer, but the words of their names can.
void UndoCrossings(std::vector<Link>& links) {
  std::map<std::string, Family> families;
  for (Link& link : links) families[FamilyOf(link.whole->name, 1)].links.push_back(&link);
  if (families.size() > kMostFamilies) return;
  for (auto& [name, family] : families) {
    family.own = Roles(family.links[0]->whole->name);
    for (const Link::Part& part : family.links[0]->parts) family.held.Add(Roles(part.weight->name));
  }
  for (auto first = families.begin(); first != families.end(); ++first) {
    for (auto second = std::next(first); second != families.end(); ++second) {
      Family& a = first->second;
      Family& b = second->second;
      if (!MayChangeParts(a, b) || !AreCrossed(a, b)) continue;
      std::swap(a.held, b.held);
      for (size_t member = 0; member < a.links.size(); ++member) {
        for (size_t part = 0; part < a.links[member]->parts.size(); ++part)
          std::swap(a.links[member]->parts[part].weight, b.links[member]->parts[part].weight);
      }
    }
  }
}

// A stack of experts has the same roles over and over.
void OrderFusedParts(Link& link) {
  const std::vector<WeightRole> roles = FusedRoles(link.whole->name);
  if (roles.empty() || link.parts.size() % roles.size() != 0) return;
  for (auto first = link.parts.begin(); first != link.parts.end(); first += std::ssize(roles)) {
    const std::span parts(first, roles.size());
    std::vector<Link::Part> ordered;
    for (const WeightRole role : roles) {
      const auto has_role = [&](const Link::Part& part) { return Roles(part.weight->name).Has(role); };
      if (std::ranges::count_if(parts, has_role) == 1) ordered.push_back(*std::ranges::find_if(parts, has_role));
    }
    if (std::ranges::is_permutation(ordered, parts, {}, &Link::Part::weight, &Link::Part::weight))
      std::ranges::copy(ordered, first);
  }
}

// Moving RoPE's pairs keeps a model's results only if it is done to the queries and the keys, and to nothing else.
void KeepRotaryOrdersInPairs(Links& links) {
  const auto for_each = [&](const auto& visit) {
    for (std::vector<Link>* list : {&links.of_targets, &links.of_goldens}) {
      for (Link& link : *list) {
        for (Link::Part& part : link.parts) {
          if (!part.order.IsRotary()) continue;
          Roles roles(part.weight->name);
          if (link.parts.size() == 1) roles.Add(Roles(link.whole->name));
          visit(roles, part.order);
        }
      }
    }
  };
  Roles moved;
  for_each([&](const Roles& roles, const RowOrder&) { moved.Add(roles); });
  const bool moves_both = moved.Has(WeightRole::kQuery) && moved.Has(WeightRole::kKey);
  for_each([&](const Roles& roles, RowOrder& order) {
    if (!moves_both || !(roles.Has(WeightRole::kQuery) || roles.Has(WeightRole::kKey))) order = {};
  });
}

}  // namespace

std::optional<bool> AreTransposed(const std::vector<Link>& links) {
  std::set<bool> ways;
  for (const Link& link : links) {
    if (link.whole->readings.size() == 2 && link.parts[0].weight->readings.size() == 2 && !IsSquare(*link.whole) &&
        IsInLayer(link.whole->name))
      ways.insert(link.reading != link.parts[0].reading);
  }
  return ways.size() == 1 ? std::optional(*ways.begin()) : std::nullopt;
}

void TurnSquares(std::vector<Link>& links) {
  const std::optional<bool> transposed = AreTransposed(links);
  for (Link& link : links) {
    if (!transposed || link.parts.size() > 1 || !IsSquare(*link.whole) || !IsSquare(*link.parts[0].weight) ||
        !IsInLayer(link.whole->name) || (link.reading != link.parts[0].reading) == *transposed)
      continue;
    link.reading = *transposed ? 1 : 0;
    link.parts[0] = {link.parts[0].weight};
  }
}

void HoldToIntent(Links& links) {
  TurnSquares(links.of_targets);
  for (std::vector<Link>* list : {&links.of_targets, &links.of_goldens}) {
    UndoCrossings(*list);
    std::ranges::for_each(*list, OrderFusedParts);
  }
  KeepRotaryOrdersInPairs(links);
}

}  // namespace opdiff::weights
