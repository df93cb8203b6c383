#include "weights/layout.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/format.h"
#include "base/text.h"
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/views.h"
#include "weights/llama_cpp.h"
#include "weights/names.h"

namespace opdiff::weights {
namespace {

TensorPtr Plus(const TensorPtr& tensor, float added) {
  return Computed(DType::kFloat32, tensor->shape(), tensor->access(),
                  [=](uint64_t first, size_t count, std::byte* out) {
                    std::vector<float> numbers = ReadNumbers<float>(*tensor, first, count);
                    for (float& number : numbers) number += added;
                    std::memcpy(out, numbers.data(), count * sizeof(float));
                  });
}

// Meta's own checkpoints have RoPE's pairs side by side already.
bool HasHalves(const Weight& golden) {
  const std::vector<std::string> words = WordsOf(golden.name);
  return std::ranges::count(words, "wq") + std::ranges::count(words, "wk") == 0;
}

// `order` leads from the lines of `other` to those of `own`, or with `inverse` back.
void FollowGguf(const Run& run, const Weight& own, const Weight& other, int64_t lines, bool inverse, RowOrder& order) {
  const std::optional<GgufRule> rule = GgufRuleOf(run, own.op);
  if (!rule) return;
  if (order.IsRotary()) order = {};
  if (rule->heads > 0 && rule->heads <= lines && lines % (2 * rule->heads) == 0 && HasHalves(other)) {
    const RowOrder interleaved{2, lines / rule->heads / 2};
    order = inverse ? interleaved.Inverse() : interleaved;
  }
}

std::string OrderWords(const RowOrder& order) {
  if (order.IsPlain()) return "";
  if (!order.IsRotary()) return Format(", regrouped in heads of {}", order.run);
  return order.outer == 2 ? Format(", with the halves of each head of {} interleaved", 2 * order.inner)
                          : Format(", with each head of {} taken apart into halves", 2 * order.outer);
}

std::string AxesWords(const Link& link, const Link::Part& part) {
  const auto moves = [](const Weight& weight, size_t reading) {
    return !std::ranges::is_sorted(weight.readings[reading].order);
  };
  if (moves(*link.whole, link.reading) == moves(*part.weight, part.reading)) return "";
  return link.whole->readings.size() == 2 && part.weight->readings.size() == 2 ? ", transposed"
                                                                               : ", with its axes in another order";
}

TensorPtr InGroups(const TensorPtr& matrix, int64_t groups) {
  return Reshaped(matrix, {groups, static_cast<int64_t>(matrix->elements()) / groups});
}

Expected Joined(const Link& link) {
  Expected expected{link.whole->op};
  const Link::Part& first = link.parts[0];
  if (link.parts.size() == 1 && link.reading == first.reading && first.order.IsPlain() &&
      link.whole->tensor->shape() == first.weight->tensor->shape())
    return {link.whole->op, {first.weight->op}, first.weight->tensor};
  std::vector<TensorPtr> pieces;
  std::vector<std::string> words;
  for (const Link::Part& part : link.parts) {
    const TensorPtr matrix = part.order.Apply(part.weight->Matrix(part.reading));
    const bool is_mixed = std::ranges::any_of(
        link.parts, [&](const Link::Part& other) { return other.weight->tensor->dtype() != matrix->dtype(); });
    pieces.push_back(InGroups(is_mixed ? Widened(matrix) : matrix, link.groups));
    expected.goldens.push_back(part.weight->op);
    const std::string order = OrderWords(part.order);
    words.push_back(std::string(part.weight->name) +
                    (link.parts.size() == 1 || order.empty() ? order : Format(" ({})", order.substr(2))));
  }
  const Reading& own = link.whole->readings[link.reading];
  const TensorPtr joined = Concatenated(std::move(pieces), 1);
  const auto lines = static_cast<int64_t>(joined->elements()) / own.length;
  expected.tensor =
      link.whole->FromMatrix(link.reading, Padded(Reshaped(joined, {lines, own.length}), 0, 0, own.lines));
  expected.words = Format("the golden's {}{}{}{}", Listed(words),
                          link.parts.size() == 1 ? ""
                          : link.groups == 1     ? ", one after the other"
                                                 : Format(", in {} groups", link.groups),
                          AxesWords(link, first), lines < own.lines ? ", and then zeros" : "");
  return expected;
}

void AddSlices(const Link& link, std::vector<Expected>& all) {
  const TensorPtr whole = InGroups(link.whole->Matrix(link.reading), link.groups);
  int64_t line = 0;
  for (const Link::Part& part : link.parts) {
    const Reading& own = part.weight->readings[part.reading];
    const int64_t share = own.lines / link.groups;
    const TensorPtr slice = Reshaped(Sliced(whole, 1, line * own.length, share * own.length), {own.lines, own.length});
    all.push_back({part.weight->op,
                   {link.whole->op},
                   part.weight->FromMatrix(part.reading, part.order.Inverse().Apply(slice)),
                   Format("outputs {}-{}{} of the golden's {}{}{}", line, line + share - 1,
                          link.groups == 1 ? "" : Format(" of each of {} groups", link.groups), link.whole->name,
                          OrderWords(part.order.Inverse()), AxesWords(link, part))});
    line += share;
  }
}

void FinishForGguf(const Run& target, const Run& golden, Expected& expected) {
  const GgufRule rule = GgufRuleOf(target, expected.target).value_or(GgufRule());
  const std::string_view name = golden.ops[expected.goldens[0]].name;
  if (const float added = rule.added - GgufRuleOf(golden, expected.goldens[0]).value_or(GgufRule()).added; added != 0) {
    expected.tensor = Plus(expected.tensor, added);
    expected.words = Format("the golden's {} {} 1", name, added > 0 ? "plus" : "less");
  }
  if (rule.is_backwards) {
    std::vector<size_t> order(expected.tensor->shape().size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.back(), order[order.size() - 2]);
    expected.tensor = Permuted(expected.tensor, order);
    expected.words = Format("the golden's {}, with a row for each output", name);
  }
}

}  // namespace

std::vector<Expected> LayOut(Links links, const Run& target, const Run& golden) {
  // Two GGUF files have one layout.
  const bool converts = ArchitectureOf(target).empty() != ArchitectureOf(golden).empty();
  std::vector<Expected> all;
  for (const bool of_targets : {true, false}) {
    for (Link& link : of_targets ? links.of_targets : links.of_goldens) {
      for (Link::Part& part : link.parts) {
        const int64_t lines = part.weight->readings[part.reading].lines;
        if (converts) FollowGguf(of_targets ? golden : target, *part.weight, *link.whole, lines, true, part.order);
        if (converts && link.parts.size() == 1) FollowGguf(target, *link.whole, *part.weight, lines, false, part.order);
      }
      of_targets ? all.push_back(Joined(link)) : AddSlices(link, all);
    }
  }
  for (Expected& expected : converts ? std::span(all) : std::span<Expected>()) FinishForGguf(target, golden, expected);
  return all;
}

}  // namespace opdiff::weights
