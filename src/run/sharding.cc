#include "run/sharding.h"

#include <algorithm>
#include <tuple>

#include "base/format.h"

namespace opdiff {
namespace {

void Append(std::string& text, std::string_view separator, std::string_view more) {
  text.append(text.empty() ? "" : separator).append(more);
}

}  // namespace

std::string CutText(const Cut& cut) {
  if (cut.kind == Cut::Kind::kReplica) return "replica";
  if (cut.kind == Cut::Kind::kPaired) return "rank by rank";
  std::string text = cut.kind == Cut::Kind::kSum ? "partial sum" : Format("slice of axis {}", cut.axis);
  std::string sections;
  for (const int32_t section : cut.sections) Append(sections, ":", std::to_string(section));
  const bool many_alike = cut.sections.size() > 3 && std::ranges::min(cut.sections) == std::ranges::max(cut.sections);
  if (cut.sections.size() > (cut.zigzag ? 2U : 0U))
    text += many_alike ? Format(" in {} sections", cut.sections.size()) : " in sections " + sections;
  if (cut.zigzag) text += " in zigzag order";
  if (cut.copies > 1) text += Format(" on {} ranks each", cut.copies);
  if (cut.divisor > 1) text += Format(" divided by {}", cut.divisor);
  return text;
}

std::string PlacementText(const Run& run, const Value& value) {
  if (!run.sharding || !value.IsTensor()) return "";
  const Placement& placement = run.sharding->placements[value.id];
  const RankLayout& layout = run.sharding->layout;
  if (placement.misfit) return "fits no layout";
  if (placement.local) return "each rank's own";
  const bool has_batches = layout.data * layout.micro_batches > 1;
  std::string text = layout.tensor > 1 ? CutText(placement.tensor) : "";
  if (placement.padded) text += " with padding";
  if (placement.with_bias) text += " plus the bias";
  if (has_batches) Append(text, "; over batches: ", CutText(placement.data));
  return text.empty() ? "whole" : text;
}

void AddLayout(const RankLayout& layout, std::vector<RankLayout>& layouts) {
  const auto key = [](const RankLayout& of) {
    return std::tie(of.golden, of.tensor, of.pipeline, of.data, of.micro_batches);
  };
  const auto same = std::ranges::find_if(layouts, [&](const RankLayout& known) { return key(known) == key(layout); });
  if (same == layouts.end()) return layouts.push_back(layout);
  same->replicas += layout.replicas;
  same->slices += layout.slices;
  same->sums += layout.sums;
}

std::string WidthsText(const ShardSettings::Widths& widths) {
  std::string text;
  for (const auto& [kind, ranks] : widths)
    Append(text, " x ", Format("{} {}", kParallelismNames[static_cast<size_t>(kind)], ranks));
  return text.empty() ? "one rank" : text;
}

std::string ShardSettings::ToString() const {
  std::string text;
  if (target) Append(text, "; ", "target: " + WidthsText(*target));
  if (golden) Append(text, "; ", "golden: " + WidthsText(*golden));
  for (const Rule& rule : rules) Append(text, "; ", Format("{}: {}", rule.pattern, CutText(rule.cut)));
  return text;
}

}  // namespace opdiff
