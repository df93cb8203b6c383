#include "port/culprit.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/findings.h"
#include "opdiff/error.h"
#include "port/own_errors.h"
#include "run/operators.h"
#include "tensor/blocks.h"
#include "tensor/mask.h"

namespace opdiff::port {
namespace {

// A token or a head agrees if the worst is this many times as far off.
constexpr double kContrast = 8;
// Two sums over the same weights differ by less than this, whatever their order and their type.
constexpr double kOtherWeights = 0.01;

// So many views of a culprit's inputs are put into words.
constexpr size_t kViewsShown = 2;

bool IsPlain(const Port& port, const Pair& pair) {
  return std::ranges::all_of(std::array{kTarget, kGolden},
                             [&](size_t side) { return pair.columns[side].IsAll(port.TrackOf(pair, side).width()); });
}

// The module that a node's code lies in.
uint32_t ModuleOf(const Graph& graph, uint32_t node) {
  const Unit& unit = graph.UnitOf(node);
  return unit.IsModule() ? graph.nodes[node].unit : unit.parent;
}

std::optional<std::string> PathOf(const Graph& graph, uint32_t node) {
  const Unit& unit = graph.UnitOf(node);
  if (unit.handed == nullptr) return ModulePath(*unit.run, *unit.op);
  return unit.parent != kNoIndex ? ModulePath(*graph.units[unit.parent].op) : std::nullopt;
}

bool HoldsNonFinite(const Node& node) {
  return std::ranges::any_of(node.instances, [](const Instance& instance) {
    return !(instance.value->statistics[kMax].Number().value_or(0) < INFINITY);
  });
}

// The nodes that nothing has checked on the way to this one.
std::vector<uint32_t> Suspects(const Port& port, size_t side, uint32_t node) {
  std::vector<uint32_t> region = port.RegionOf(side, node);
  std::erase_if(region, [&](uint32_t member) {
    const Node& own = port.graphs[side].nodes[member];
    return own.is_view || own.is_given || !port.sides[side].varies[member] || !HoldsFloats(own.value());
  });
  return region;
}

std::vector<const Value*> WeightsOf(const Graph& graph, uint32_t node) {
  std::vector<const Value*> weights;
  for (const Value& value : graph.UnitOf(node).op->values) {
    if (value.role != Role::kOutput && HoldsFloats(value) && graph.NodeOf(value) == kNoIndex) weights.push_back(&value);
  }
  return weights;
}

// Whether a call is the golden's, with weights of the same sizes, and computes rightly.
bool IsCleared(const Port& port, const Pair& pair) {
  const uint32_t node = port.NodeOf(pair, kTarget);
  const Unit& own = port.graphs[kTarget].UnitOf(node);
  const Operator& other = *port.graphs[kGolden].UnitOf(port.NodeOf(pair, kGolden)).op;
  const auto norms = [&](size_t side) {
    double sum = 0;
    for (const Value* weight : WeightsOf(port.graphs[side], port.NodeOf(pair, side)))
      sum += weight->statistics[kNorm].Number().value_or(0);
    return sum;
  };
  if (own.handed != nullptr || own.op->traits->type != other.traits->type ||
      std::abs(norms(kTarget) - norms(kGolden)) > kOtherWeights * norms(kGolden))
    return false;
  if (own.run->compiled) return own.op->traits->type == "add";
  const std::optional<Replay> replay = ReplayByItself(port, node);
  return replay && !replay->Failed();
}

// A gross fault leaves the tensors after it without partners, and shows only where they join a sound one. It lies at
// the first whose like has a partner in another layer, or else at the first after the last sound pair.
uint32_t FindCulprit(const Port& port, const Pair& pair, const std::vector<uint32_t>& suspects) {
  const Graph& graph = port.graphs[kTarget];
  const uint32_t shown = port.NodeOf(pair, kTarget);
  const auto nonfinite =
      std::ranges::find_if(suspects, [&](uint32_t node) { return HoldsNonFinite(graph.nodes[node]); });
  if (pair.metrics.nonfinite_mismatches > 0 && nonfinite != suspects.end()) return *nonfinite;
  const auto is_lost_layer = [&](uint32_t node) {
    const Operator& op = *graph.UnitOf(node).op;
    return op.kind == OpKind::kSaved ||
           ((Multiplies(op) || op.kind == OpKind::kModule) && PathOf(graph, node) != PathOf(graph, shown));
  };
  const std::vector<uint32_t> before = port.PairsBefore(kTarget, shown);
  if (suspects.empty() || before.empty()) return shown;
  // A view shows what its tensor holds, unless it is a cast.
  const Node& own = graph.nodes[shown];
  if (own.is_view && own.inputs == std::vector{suspects.back()} &&
      graph.nodes[suspects.back()].value().dtype() == own.value().dtype())
    return suspects.back();
  // How often each place in the code comes up in other layers, and how often it has a partner there.
  std::map<uint64_t, std::pair<int, int>> elsewhere;
  for (uint32_t node = 0; node < graph.nodes.size(); ++node) {
    if (node >= suspects[0] && node <= shown) continue;
    auto& [count, paired] = elsewhere[graph.nodes[node].site];
    count += 1;
    paired += port.IsPaired(kTarget, node) ? 1 : 0;
  }
  const auto is_extra = [&](uint32_t node) {
    return !elsewhere.contains(graph.nodes[node].site) && elsewhere.contains(own.site);
  };
  if (std::ranges::all_of(suspects, is_extra)) return suspects[0];
  const bool is_one_step = pair.own_error && Suspects(port, kGolden, port.NodeOf(pair, kGolden)).empty();
  if ((is_one_step || std::ranges::none_of(suspects, is_lost_layer)) && !IsCleared(port, pair)) return shown;
  const auto expected = std::ranges::find_if(suspects, [&](uint32_t node) {
    const auto [count, paired] = elsewhere[graph.nodes[node].site];
    return 3 * paired > count;
  });
  if (expected != suspects.end()) return *expected;
  uint32_t last_sound = 0;
  for (const uint32_t index : before) last_sound = std::max(last_sound, port.NodeOf(port.pairs[index], kTarget));
  const auto next = std::ranges::upper_bound(suspects, last_sound);
  return next != suspects.end() ? *next : suspects[0];
}

// Of two calls of one function. Weights may be in another order, so only their sizes can be set against each other.
void ListDifferences(const Port& port, const Pair& pair, Insight& insight) {
  const Operator& own = *port.graphs[kTarget].UnitOf(port.NodeOf(pair, kTarget)).op;
  const Operator& other = *port.graphs[kGolden].UnitOf(port.NodeOf(pair, kGolden)).op;
  if (own.traits->type != other.traits->type) return;
  for (const Value* weight : WeightsOf(port.graphs[kTarget], port.NodeOf(pair, kTarget))) {
    const Value* theirs = other.Find(weight->role, weight->slot);
    if (theirs == nullptr || theirs->elements() != weight->elements()) continue;
    const double norm = weight->statistics[kNorm].Number().value_or(0);
    const double expected = theirs->statistics[kNorm].Number().value_or(norm);
    if (std::abs(norm - expected) <= kOtherWeights * expected) continue;
    insight.differences.push_back(
        Format("its {} has the norm {:.4g}, against {:.4g} in the golden", Label(own, *weight), norm, expected));
    insight.cause = Cause::kWeight;
  }
  for (const Value& value : own.values) {
    const Value* theirs = value.scalar.type() == Scalar::Type::kFloat ? other.Find(value.role, value.slot) : nullptr;
    if (theirs == nullptr || theirs->IsTensor() || theirs->scalar == value.scalar) continue;
    insight.differences.push_back(Format("its {} is {}, against {} in the golden", Label(own, value),
                                         value.scalar.ToString(), theirs->scalar.ToString()));
    insight.cause = Cause::kArgument;
  }
}

// The nearest pairs before a node, and those that they are views of.
std::set<uint32_t> PairsRead(const Port& port, uint32_t shown) {
  std::set<uint32_t> before;
  for (const uint32_t pair : port.PairsBefore(kTarget, shown)) {
    const uint32_t node = port.NodeOf(port.pairs[pair], kTarget);
    before.insert(pair);
    for (const uint32_t whole :
         port.graphs[kTarget].nodes[node].is_view ? port.PairsBefore(kTarget, node) : std::vector<uint32_t>())
      before.insert(whole);
  }
  return before;
}

// A layout is only right if the code that reads it agrees, so one that other layers do not share is the likely cause.
const Pair* FindOddLayout(const Port& port, const std::set<uint32_t>& before) {
  for (const uint32_t index : before) {
    const Pair& pair = port.pairs[index];
    int votes = 0;
    for (const Pair& other : port.pairs) {
      if (other.tracks[kTarget] != pair.tracks[kTarget] && !other.is_copy && port.SitesOf(other) == port.SitesOf(pair))
        votes += other.columns == pair.columns ? -1 : 1;
    }
    if (votes > 0) return &pair;
  }
  return nullptr;
}

void ListLayouts(const Port& port, const std::set<uint32_t>& before, PortDetails& details) {
  for (auto index = before.rbegin(); index != before.rend() && details.reads.size() < kViewsShown; ++index) {
    if (!IsPlain(port, port.pairs[*index]))
      details.reads.insert(details.reads.begin(), ViewWords(port, port.pairs[*index]));
  }
}

// It is 0 if neither tensor, nor a view of one, shows heads.
int64_t HeadSizeOf(const Port& port, const Pair& pair) {
  for (const size_t side : {kTarget, kGolden}) {
    const Node& node = port.graphs[side].nodes[port.NodeOf(pair, side)];
    std::vector<uint32_t> nodes = {port.NodeOf(pair, side)};
    std::ranges::copy_if(node.readers, std::back_inserter(nodes),
                         [&](uint32_t reader) { return port.graphs[side].nodes[reader].is_view; });
    if (node.is_view) nodes.insert(nodes.end(), node.inputs.begin(), node.inputs.end());
    for (const uint32_t each : nodes) {
      for (const Track& track : port.sides[side].TracksOf(each)) {
        const int64_t head = track.blocks[0].reading.head;
        if (head > 2 && track.width() == pair.columns[side].size() && track.HasRowsOf(port.TrackOf(pair, side)))
          return head;
      }
    }
  }
  return 0;
}

std::vector<int64_t> Outstanding(const std::vector<double>& errors) {
  std::vector<int64_t> wrong;
  const double worst = std::ranges::max(errors);
  for (size_t index = 0; index < errors.size(); ++index) {
    if (errors[index] >= worst / kContrast) wrong.push_back(static_cast<int64_t>(index));
  }
  return wrong;
}

void Locate(const Port& port, const Pair& pair, const Fault& fault, PortDetails& details) try {
  if (port.TrackOf(pair, kTarget).IsWhole()) return;
  const ErrorProfile profile = ProfileOf(port, pair);
  const std::vector<uint32_t> tokens = port.TokensOf(pair);
  // Where rounding allows less than the contrast, a token that is beyond it is wrong.
  const double worst = std::ranges::max(profile.tokens);
  const double limit = std::min(worst / 2, std::fmax(fault.expected_error, worst / (kContrast * kContrast)));
  const auto is_wrong = [&](double error) { return error > limit; };
  const auto first = std::ranges::find_if(profile.tokens, is_wrong);
  details.tokens = std::ssize(tokens);
  details.wrong_tokens = std::ranges::count_if(profile.tokens, is_wrong);
  if (first != profile.tokens.end() && details.wrong_tokens < details.tokens &&
      std::ranges::min(profile.tokens) < worst / kContrast) {
    const Token& token = port.tokens.sides[kTarget].paired[tokens[static_cast<size_t>(first - profile.tokens.begin())]];
    details.text = token.text;
    if (port.tokens.kind != TokenKind::kSamples) details.position = token.position;
  }
  const int64_t head =
      port.tokens.kind == TokenKind::kSamples && port.TrackOf(pair, kTarget).inner() == 1 ? 0 : HeadSizeOf(port, pair);
  std::vector<double> by_head;
  for (int64_t column = 0; head > 0 && column < std::ssize(profile.column_norms); column += head) {
    const auto sum = [&](const std::vector<double>& squares) {
      return std::accumulate(squares.begin() + column, squares.begin() + column + head, 0.0);
    };
    by_head.push_back(std::sqrt(sum(profile.column_distances) / std::max(sum(profile.column_norms), 1e-300)));
  }
  if (!by_head.empty() && Outstanding(by_head).size() < by_head.size()) details.heads = Outstanding(by_head);
} catch (const Error&) {
  return;  // It was readable a moment ago, and the finding stands without this.
}

// The innermost module that returns a node, or else the node's own name.
std::string ShortName(const Graph& graph, uint32_t node) {
  const Instance& first = graph.nodes[node].instances[0];
  const Operator& op = first.run->OperatorOf(*first.value);
  const Operator* module = op.kind == OpKind::kModule || op.parent == kNoIndex ? &op : &first.run->ops[op.parent];
  const Value* returned = module->kind == OpKind::kModule ? FirstTensor(*module, Role::kOutput) : nullptr;
  if (returned != nullptr && graph.NodeOf(*returned) == node && !module->path.empty()) return std::string(module->path);
  const bool is_only = graph.UnitOf(node).nodes.size() == 1;
  return is_only ? graph.UnitOf(node).Name() : graph.nodes[node].Name();
}

}  // namespace

ErrorProfile ProfileOf(const Port& port, const Pair& pair) {
  const std::vector<uint32_t> tokens = port.TokensOf(pair);
  const auto width = static_cast<size_t>(pair.columns[kTarget].size());
  const uint64_t per_token = width * static_cast<uint64_t>(port.TrackOf(pair, kTarget).inner());
  ErrorProfile profile{std::vector<double>(tokens.size()), std::vector<double>(width), std::vector<double>(width)};
  std::vector<double> norms(tokens.size());
  const TensorPtr golden = port.View(pair, kGolden, tokens);
  ForEachBlock<double>(*port.View(pair, kTarget, tokens), [&](uint64_t first, const std::vector<double>& own) {
    const std::vector<double> other = ReadNumbers<double>(*golden, first, own.size());
    for (size_t done = 0; done < own.size();) {
      const size_t column = (first + done) % width;
      const size_t token = (first + done) / per_token;
      const size_t count = std::min(own.size() - done, width - column);
      for (size_t at = 0; at < count; ++at) {
        const double expected = other[done + at];
        if (!(expected > kShallowMask && expected < INFINITY)) continue;
        const double square = std::isfinite(own[done + at]) ? std::pow(own[done + at] - expected, 2) : INFINITY;
        profile.tokens[token] += square;
        norms[token] += expected * expected;
        profile.column_distances[column + at] += square;
        profile.column_norms[column + at] += expected * expected;
      }
      done += count;
    }
  });
  std::ranges::transform(profile.tokens, norms, profile.tokens.begin(), [](double distance, double norm) {
    constexpr double kLargest = 1e6;
    return distance == 0 ? 0 : std::min(kLargest, std::sqrt(distance / norm));
  });
  return profile;
}

std::string ViewWords(const Port& port, const Pair& pair) {
  const auto words = [&](size_t side) {
    const std::string name = ShortName(port.graphs[side], port.NodeOf(pair, side));
    const std::string columns = pair.columns[side].Words(port.TrackOf(pair, side).width());
    const std::string whole = side == kGolden ? "the golden's " + name : name;
    const size_t comma = std::min(columns.find(','), columns.size());
    return columns.empty() ? whole
           : comma == std::string_view("columns").size()
               ? whole + columns.substr(comma)
               : Format("{} of {}{}", columns.substr(0, comma), whole, columns.substr(comma));
  };
  const std::string own = words(kTarget);
  std::string other = words(kGolden);
  if (other.ends_with(',')) other.pop_back();
  return Format("{} {} {}", own, own.starts_with("columns ") ? "are" : "is", other);
}

Insight DescribeFault(const Port& port, const Pair& pair, const Fault& fault, const Description& description) {
  const Graph& graph = port.graphs[kTarget];
  const uint32_t shown = port.NodeOf(pair, kTarget);
  std::vector<uint32_t> suspects = Suspects(port, kTarget, shown);
  const bool is_kernel = pair.own_error && pair.own_error->reference == Reference::kFormula;
  const std::set<uint32_t> before = PairsRead(port, shown);
  const Pair* odd = FindOddLayout(port, before);
  // Code that was not recorded cannot be named, but the layer that fed it another layout can.
  const bool blames_layout = odd != nullptr && !is_kernel && graph.UnitOf(shown).handed != nullptr &&
                             graph.UnitOf(port.NodeOf(*odd, kTarget)).handed == nullptr;
  const uint32_t culprit = blames_layout ? port.NodeOf(*odd, kTarget) : FindCulprit(port, pair, suspects);
  const uint32_t module = ModuleOf(graph, culprit);
  const Unit& unit = graph.UnitOf(culprit);
  // A call is only named if no other of its module may be at fault instead.
  const bool has_rivals =
      std::ranges::any_of(suspects, [&](uint32_t node) { return node != culprit && ModuleOf(graph, node) == module; });
  const bool names_module = module != kNoIndex && unit.run->homes.empty() && unit.op->kind != OpKind::kSaved &&
                            !is_kernel && (unit.handed != nullptr || has_rivals);
  const Unit& blamed = names_module ? graph.units[module] : unit;

  Insight insight{.op = blamed.Name(),
                  .op_type = std::string(blamed.op->type),
                  .port = PortDetails{ViewWords(port, pair), IsPlain(port, pair)}};
  if (blamed.op->type.empty()) insight.op_type = "tensor";
  insight.module_path = PathOf(graph, culprit);
  insight.call_site = UserFrame(*unit.run, *unit.op);
  for (const uint32_t node : is_kernel ? std::vector<uint32_t>() : suspects) {
    if (node != culprit && !(names_module && ModuleOf(graph, node) == module))
      insight.unchecked.push_back(graph.UnitOf(node).Name());
  }
  std::vector<uint32_t> region = Suspects(port, kGolden, port.NodeOf(pair, kGolden));
  region.push_back(port.NodeOf(pair, kGolden));
  for (const uint32_t node : region) AddMessages({port.graphs[kGolden].UnitOf(node).Name()}, insight.golden_ops);
  const Unit& golden = port.graphs[kGolden].UnitOf(culprit == shown ? region.back() : region.front());
  insight.port->golden_site = UserFrame(*golden.run, *golden.op);
  Locate(port, pair, fault, *insight.port);
  if (odd == nullptr) {
    ListLayouts(port, before, *insight.port);
  } else {
    insight.differences.push_back(Format("{}, unlike in the other layers", ViewWords(port, *odd)));
  }

  if (fault.cause != Cause::kKernel && fault.cause != Cause::kUndumpedCode && fault.cause != Cause::kInputData)
    return insight;
  insight.cause = graph.nodes[culprit].is_given                       ? Cause::kInputData
                  : names_module || blamed.op->kind == OpKind::kSaved ? Cause::kUndumpedCode
                                                                      : Cause::kKernel;
  if (insight.cause == Cause::kKernel && !is_kernel) {
    // A call that computes rightly from a right input can only have other weights.
    const std::optional<Replay> own = WeightsOf(graph, culprit).empty() ? std::nullopt : ReplayByItself(port, culprit);
    if (own && !own->Failed() && suspects.empty() && pair.own_error && unit.op->traits->weights != 0)
      insight.cause = Cause::kWeight;
    if (culprit == shown) ListDifferences(port, pair, insight);
  }
  insight.description = description;
  if (blames_layout)
    insight.description = {Pattern::kPermutation, "its columns are in another order than the code after it expects"};
  const bool is_parameter = insight.cause == Cause::kWeight || insight.cause == Cause::kArgument;
  if (is_parameter || (description.pattern == Pattern::kInput && insight.cause != Cause::kInputData))
    insight.description->pattern = is_parameter ? Pattern::kParameter : Pattern::kOther;
  return insight;
}

Insight DescribeOtherInput(const Port& port, const Fault& fault) {
  const auto fork = std::ranges::find(port.tokens.forks, false, &Fork::generated);
  if (fault.pair != 0 || fork == port.tokens.forks.end()) return {};
  const auto& [own, other] = fork->next;
  const std::string place = PlaceOf(own, port.tokens.kind);
  const std::string words = port.tokens.kind == TokenKind::kIds
                                ? Format("{} is {}, against {} in the golden", place, own.id, other.id)
                                : Format("{} is not the golden's", place);
  return {.description = Description{Pattern::kInput, words}, .cause = Cause::kInputData};
}

}  // namespace opdiff::port
