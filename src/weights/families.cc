#include "weights/families.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "weights/intent.h"
#include "weights/names.h"
#include "weights/search.h"

namespace opdiff::weights {
namespace {

// So many members vote for their family.
constexpr size_t kVoters = 9;
// Weights outside any family are each looked up among all others, so there may only be so many pairs of them.
constexpr size_t kMostLookups = 50'000'000;

using List = std::vector<const Weight*>;
using Families = std::map<std::string, List>;

Families FamiliesOf(const List& weights, size_t numbers) {
  Families families;
  for (const Weight* weight : weights) families[FamilyOf(weight->name, numbers)].push_back(weight);
  return families;
}

// What a link is for any member of a family.
struct Recipe {
  std::vector<std::tuple<std::string, size_t, RowOrder>> parts;  // The family of each, its reading and its order.
  size_t reading = 0;
  int64_t groups = 1;

  auto operator<=>(const Recipe&) const = default;
};

Recipe RecipeOf(const Link& link, size_t numbers) {
  Recipe recipe{.reading = link.reading, .groups = link.groups};
  for (const Link::Part& part : link.parts)
    recipe.parts.emplace_back(FamilyOf(part.weight->name, numbers), part.reading, part.order);
  return recipe;
}

std::string_view FirstNumber(std::string_view name) {
  const size_t first = FamilyOf(name, 1).find('*');
  return first == std::string::npos ? "" : name.substr(first, name.find_first_not_of("0123456789", first) - first);
}

// Where a side lacks some layers, the others go by their numbers.
const Weight* Namesake(const Weight& member, const List& others) {
  const auto is_namesake = [&](const Weight* other) { return FirstNumber(other->name) == FirstNumber(member.name); };
  return std::ranges::count_if(others, is_namesake) == 1 ? *std::ranges::find_if(others, is_namesake) : nullptr;
}

// A family of parts may be several times as large, as that of the experts is. Each member then takes the next few.
std::optional<Link> Follow(const Recipe& recipe, const List& members, size_t index, const Families& families) {
  Link link{members[index], recipe.reading, {}, recipe.groups};
  std::map<std::string_view, size_t> uses;
  std::map<std::string_view, size_t> taken;
  for (const auto& part : recipe.parts) ++uses[std::get<0>(part)];
  for (const auto& [family, reading, order] : recipe.parts) {
    const List& others = families.at(family);
    const Weight* part = others.size() == uses[family] * members.size() ? others[index * uses[family] + taken[family]++]
                         : uses[family] == 1 && others.size() < kVoters * kVoters * kVoters
                             ? Namesake(*members[index], others)
                             : nullptr;
    if (part == nullptr) return std::nullopt;
    link.parts.push_back({part, reading, order});
  }
  return link.Fits() ? std::optional(std::move(link)) : std::nullopt;
}

// Links the weights of one side, as wholes, to those of the other.
class Voting {
 public:
  Voting(const List& parts, size_t fewest_parts, WorkerPool& pool)
      : parts_(parts), search_(parts), fewest_parts_(fewest_parts), pool_(pool) {}

  // A number may also tell two roles apart, as that of ln_1 does. So if a family does not agree, only its first number
  // is taken for the layer's, and then none.
  std::vector<Link> Decide(List wholes) && {
    for (const size_t numbers : {SIZE_MAX, size_t{1}}) {
      const Families own = FamiliesOf(wholes, numbers);
      const Families others = FamiliesOf(parts_, numbers);
      List voters;
      for (const auto& [name, members] : own) std::ranges::copy(VotersOf(members), std::back_inserter(voters));
      LookUp(voters);
      wholes.clear();
      for (const auto& [name, members] : own) {
        if (!Vote(members, numbers, others)) wholes.insert(wholes.end(), members.begin(), members.end());
      }
    }
    LookUp(wholes);
    for (const Weight* whole : wholes) {
      if (const std::optional<Link>& link = found_[whole]) links_.push_back(*link);
    }
    return std::move(links_);
  }

 private:
  static List VotersOf(const List& members) {
    if (members.size() <= kVoters) return members;
    List voters;
    // The odd numbers keep the voters from all having one place in their layers.
    for (size_t voter = 0; voter < kVoters; ++voter)
      voters.push_back(
          members[voter * members.size() / kVoters + voter % std::max<size_t>(1, members.size() / kVoters)]);
    return voters;
  }

  void LookUp(List wholes) {
    std::erase_if(wholes, [&](const Weight* whole) { return found_.contains(whole); });
    if (wholes.size() * parts_.size() > kMostLookups) return;
    std::vector<std::optional<Link>> links(wholes.size());
    pool_.ForEach(wholes.size(), [&](size_t index) { links[index] = search_.Find(*wholes[index]); });
    for (size_t index = 0; index < wholes.size(); ++index) {
      if (links[index] && links[index]->parts.size() < fewest_parts_) links[index].reset();
      found_[wholes[index]] = std::move(links[index]);
    }
  }

  // Returns whether the family is settled.
  bool Vote(const List& members, size_t numbers, const Families& others) {
    std::map<Recipe, size_t> votes;
    std::map<std::string, size_t> by_family;
    size_t cast = 0;
    for (const Weight* voter : VotersOf(members)) {
      if (!found_[voter]) continue;
      const Recipe recipe = RecipeOf(*found_[voter], numbers);
      ++votes[recipe];
      ++by_family[std::get<0>(recipe.parts[0])];
      ++cast;
    }
    if (votes.empty()) return members.size() > kVoters && numbers == 1;
    const auto rank = [&](const auto& vote) {
      return std::pair(by_family[std::get<0>(vote.first.parts[0])], vote.second);
    };
    const Recipe& recipe = std::ranges::max_element(votes, {}, rank)->first;
    const std::string& family = std::get<0>(recipe.parts[0]);
    // Two layers cannot outvote each other. But if each family has as many members as this one, none has two roles.
    const bool is_one_role = numbers == 1 && others.at(family).size() >= members.size();
    if (2 * by_family[family] <= cast && !is_one_role) return false;
    std::vector<Link> links;
    for (size_t index = 0; index < members.size(); ++index) {
      if (std::optional<Link> link = Follow(recipe, members, index, others)) links.push_back(std::move(*link));
    }
    // Numbers that count all weights of a model in some other order say nothing, which mostly shows in the shapes.
    if (2 * links.size() < members.size() || (links.size() < members.size() && numbers > 1)) return false;
    std::ranges::move(links, std::back_inserter(links_));
    return true;
  }

  const List& parts_;
  Search search_;
  size_t fewest_parts_;
  WorkerPool& pool_;
  std::unordered_map<const Weight*, std::optional<Link>> found_;
  std::vector<Link> links_;
};

class Linker {
 public:
  Linker(const Weights& targets, const Weights& goldens, WorkerPool& pool)
      : targets_(targets), goldens_(goldens), pool_(pool) {}

  Links Make(size_t named) && {
    for (const bool vectors : {false, true}) {
      if (vectors) AddSiblings();
      Take(Voting(Free(goldens_, vectors), 1, pool_).Decide(Free(targets_, vectors)), links_.of_targets);
      Take(Voting(Free(targets_, vectors), 2, pool_).Decide(Free(goldens_, vectors)), links_.of_goldens);
    }
    const auto is_linked = [&](const Weight& weight) { return taken_.contains(&weight) && !weight.IsVector(); };
    const auto matrices = static_cast<size_t>(std::ranges::count_if(targets_, std::not_fn(&Weight::IsVector)));
    if (2 * (std::ranges::count_if(targets_, is_linked) + named) < matrices + named || (taken_.empty() && named == 0))
      return {};
    if (!taken_.empty()) AddLeftovers();
    HoldToIntent(links_);
    AddCopies();
    return std::move(links_);
  }

 private:
  List Free(const Weights& weights, bool vectors) const {
    List free;
    for (const Weight& weight : weights) {
      if (!taken_.contains(&weight) && weight.IsVector() == vectors) free.push_back(&weight);
    }
    return free;
  }

  // Where two want the same part, the one with more words in common gets it.
  void Take(std::vector<Link> found, std::vector<Link>& links) {
    std::vector<std::tuple<double, int64_t, size_t>> order;
    order.reserve(found.size());
    for (const Link& link : found)
      order.emplace_back(link.distance,
                         -static_cast<int64_t>(SharedWords(link.whole->name, link.parts[0].weight->name)),
                         order.size());
    std::ranges::sort(order);
    std::vector<bool> wins(found.size());
    for (const auto& [distance, words, index] : order) {
      const Link& link = found[index];
      if (taken_.contains(link.whole) ||
          std::ranges::any_of(link.parts, [&](const Link::Part& part) { return taken_.contains(part.weight); }))
        continue;
      wins[index] = true;
      taken_.insert(link.whole);
      for (const Link::Part& part : link.parts) taken_.insert(part.weight);
    }
    for (size_t index = 0; index < found.size(); ++index) {
      if (wins[index]) links.push_back(std::move(found[index]));
    }
  }

  // A bias is laid out as the lines of its module's matrix are, and may well be all zero.
  void AddSiblings() {
    std::array<std::multimap<std::string_view, const Weight*>, 2> vectors;
    for (const size_t side : {0, 1}) {
      for (const Weight* vector : Free(side == 0 ? targets_ : goldens_, true))
        vectors[side].emplace(ModuleOf(vector->name), vector);
    }
    const auto sibling = [&](size_t side, const Weight* matrix) {
      return vectors[side].count(ModuleOf(matrix->name)) == 1 ? vectors[side].find(ModuleOf(matrix->name))->second
                                                              : nullptr;
    };
    for (const size_t side : {0, 1}) {
      std::vector<Link>& links = side == 0 ? links_.of_targets : links_.of_goldens;
      std::vector<Link> found;
      for (Link link : links) {
        link = {sibling(side, link.whole), 0, std::move(link.parts), link.groups};
        for (Link::Part& part : link.parts) part = {sibling(1 - side, part.weight), 0, part.order};
        if (link.whole != nullptr && std::ranges::count(link.parts, nullptr, &Link::Part::weight) == 0 && link.Fits())
          found.push_back(std::move(link));
      }
      Take(std::move(found), links);
    }
  }

  // A weight that is wrong in every layer has no content to go by. But its partner is then left over too.
  void AddLeftovers() {
    const bool transposed = AreTransposed(links_.of_targets).value_or(false);
    for (const bool vectors : {false, true}) {
      const Families own = FamiliesOf(Free(targets_, vectors), 1);
      const Families others = FamiliesOf(Free(goldens_, vectors), 1);
      if (own.size() * others.size() > kMostLookups / 10) continue;
      for (const auto& [name, members] : own) {
        std::multimap<size_t, Recipe, std::greater<>> by_words;
        for (const auto& [other, parts] : others) {
          for (const size_t reading : {transposed ? 1 : 0, transposed ? 0 : 1}) {
            const Recipe recipe{{{other, 0, {}}}, reading};
            if (parts.size() != members.size() || taken_.contains(parts[0]) || !Follow(recipe, members, 0, others) ||
                parts[0]->tensor->elements() != members[0]->tensor->elements())
              continue;
            by_words.emplace(SharedWords(name, other), recipe);
            break;
          }
        }
        if (by_words.empty() || (by_words.count(by_words.begin()->first) > 1)) continue;
        std::vector<Link> found;
        for (size_t index = 0; index < members.size(); ++index) {
          if (auto link = Follow(by_words.begin()->second, members, index, others)) found.push_back(std::move(*link));
        }
        Take(std::move(found), links_.of_targets);
      }
    }
  }

  // A converter may write a tied embedding a second time, as the head.
  void AddCopies() {
    List outer;
    for (const Weight& golden : goldens_) {
      if (!IsInLayer(golden.name) && !golden.IsVector() && taken_.contains(&golden)) outer.push_back(&golden);
    }
    const Search search(outer);
    for (const Weight* target : Free(targets_, false)) {
      std::optional<Link> link = IsInLayer(target->name) ? std::nullopt : search.Find(*target);
      if (link && link->parts.size() == 1 && link->parts[0].order.IsPlain())
        links_.of_targets.push_back(std::move(*link));
    }
  }

  const Weights& targets_;
  const Weights& goldens_;
  WorkerPool& pool_;
  Links links_;
  std::unordered_set<const Weight*> taken_;
};

}  // namespace

Links LinkWeights(const Weights& targets, const Weights& goldens, size_t named, WorkerPool& pool) {
  return Linker(targets, goldens, pool).Make(named);
}

}  // namespace opdiff::weights
