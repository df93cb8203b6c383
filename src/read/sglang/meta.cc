#include "read/sglang/meta.h"

#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "base/text.h"
#include "tensor/decode.h"
#include "tensor/views.h"

namespace opdiff::sglang {
namespace {

// One word of `dims`: "h[tp:partial,cp]" has the name h and two modifiers.
struct Axis {
  std::string_view name;
  std::vector<std::string_view> modifiers;
};

// Spaces part the axes, but not within brackets.
std::vector<Axis> ParseAxes(std::string_view text) {
  std::vector<Axis> axes;
  for (text = Trimmed(text); !text.empty(); text = Trimmed(text)) {
    size_t end = 0;
    for (int64_t depth = 0; end < text.size() && (depth > 0 || text[end] != ' '); ++end)
      depth += text[end] == '[' || text[end] == '(' ? 1 : text[end] == ']' || text[end] == ')' ? -1 : 0;
    const std::string_view word = text.substr(0, end);
    const size_t open = word.find('[');
    axes.push_back({word.substr(0, open)});
    if (open != std::string_view::npos)
      axes.back().modifiers = SplitTrimmed(word.substr(open + 1, word.find(']') - open - 1), ',');
    text.remove_prefix(end);
  }
  return axes;
}

std::string_view GroupOf(std::string_view modifier) { return Trimmed(modifier.substr(0, modifier.find(':'))); }

}  // namespace

Meta::Meta(std::span<const NamedTensor> values) {
  for (const NamedTensor& value : values) {
    if (value.key == "meta.dims" && value.sort == Sort::kString) dims_ = value.text;
    const bool counts =
        value.key == "meta.world_size" || (value.key.starts_with("meta.") && Contains(value.key, "_parallel_info."));
    if (!counts || !value.tensor || value.tensor->elements() != 1) continue;
    const double number = ReadNumbers<double>(*value.tensor, 0, 1)[0];
    if (number >= 0 && number <= kMaxRanks)
      numbers_.emplace(value.key.substr(value.key.rfind('.') + 1), static_cast<int64_t>(number));
  }
}

std::optional<int64_t> Meta::ranks() const {
  const auto found = numbers_.find("world_size");
  return found != numbers_.end() && found->second > 0 ? std::optional(found->second) : std::nullopt;
}

std::optional<std::pair<int64_t, int64_t>> Meta::Group(std::string_view axis) const {
  const auto rank = numbers_.find(Format("{}_rank", axis));
  const auto size = numbers_.find(Format("{}_size", axis));
  if (rank == numbers_.end() || size == numbers_.end() || rank->second >= size->second) return std::nullopt;
  return std::pair(rank->second, size->second);
}

// Under data-parallel attention, only a part of the group that SGLang calls tp has the same tokens.
std::optional<RankClaims::Seat> Meta::seat() const {
  const auto tensor = Group(Group("attn_tp") ? "attn_tp" : "tp");
  const auto pipeline = Group("pp").value_or(std::pair(0, 1));
  if (!tensor) return std::nullopt;
  return RankClaims::Seat{tensor->first, tensor->second, pipeline.first, pipeline.second};
}

// Where no framework has described its groups, all ranks are taken for one.
bool Meta::IsTensorParallel(std::string_view axis) const {
  const std::optional<RankClaims::Seat> own = seat();
  if (!own) return axis == "tp";
  return IsOneOf(axis, {"tp", "sp", "attn_tp", "etp", "moe_tp", "moe_ep"}) &&
         Group(axis) == std::pair(own->place, own->places);
}

bool Meta::FollowDims(Record& record) const {
  if (dims_.empty() || !record.value.tensor) return true;
  const std::string_view dims = dims_;
  const size_t remark = std::min(dims.find('#'), dims.size());
  const std::vector<Axis> axes = ParseAxes(dims.substr(0, remark));
  if (axes.size() != record.value.tensor->shape().size()) return false;
  std::vector<size_t> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t axis) {
    return axes[axis].name == "b" ? 0 : IsOneOf(axes[axis].name, {"s", "t"}) ? 1 : 2;
  });
  if (!std::ranges::is_sorted(order)) record.value.tensor = Permuted(record.value.tensor, order);

  std::vector<Cut> cuts;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    for (const std::string_view modifier : axes[order[axis]].modifiers) {
      if (!IsTensorParallel(GroupOf(modifier))) continue;
      cuts.push_back(Contains(modifier, "partial")
                         ? Cut{.kind = Cut::Kind::kSum}
                         : Cut{.axis = static_cast<int32_t>(axis), .kind = Cut::Kind::kSlice});
    }
  }
  for (const std::string_view word : ListItems(dims.substr(std::min(remark + 1, dims.size())), ' ')) {
    if (cuts.empty() && word.ends_with(":replicated") && IsTensorParallel(GroupOf(word))) cuts.emplace_back();
  }
  if (cuts.size() == 1) record.cut = cuts[0];
  return true;
}

}  // namespace opdiff::sglang
