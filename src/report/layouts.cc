#include "report/layouts.h"

#include "base/format.h"
#include "base/text.h"
#include "formats/json.h"

namespace opdiff {
namespace {

std::string_view SideName(const RankLayout& layout) { return layout.golden ? "golden" : "target"; }

std::string Widths(const RankLayout& layout) {
  ShardSettings::Widths widths = {{Parallelism::kTensor, layout.tensor},
                                  {Parallelism::kPipeline, layout.pipeline},
                                  {Parallelism::kData, layout.data}};
  std::erase_if(widths, [](const ShardSettings::Width& width) { return width.ranks == 1; });
  const std::string text = WidthsText(widths);
  return layout.micro_batches > 1 ? Format("{} with {} micro-batches", text, layout.micro_batches) : text;
}

std::string Tensors(const RankLayout& layout) {
  std::vector<std::string> counts;
  if (layout.replicas > 0) counts.push_back(Counted(layout.replicas, "replica"));
  if (layout.slices > 0) counts.push_back(Counted(layout.slices, "sliced tensor"));
  if (layout.sums > 0) counts.push_back(Counted(layout.sums, "partial sum"));
  return counts.empty() ? "" : ": " + Listed(counts);
}

}  // namespace

std::vector<std::string> LayoutLines(const std::vector<RankLayout>& layouts) {
  std::vector<std::string> lines;
  for (const RankLayout& layout : layouts) {
    lines.push_back(Format("The {} is {} as {}{}.", SideName(layout), layout.stated ? "stated" : "read", Widths(layout),
                           Tensors(layout)));
    for (const std::string& note : layout.notes) lines.push_back("  " + note);
  }
  return lines;
}

std::string LayoutJson(const RankLayout& layout) {
  std::string notes;
  for (const std::string& note : layout.notes) notes.append(notes.empty() ? "" : ", ").append(JsonString(note));
  return Format(R"({{"side": "{}", "tp": {}, "pp": {}, "dp": {}, "micro_batches": {}, "stated": {}, )"
                R"("replicas": {}, "slices": {}, "sums": {}, "notes": [{}]}})",
                SideName(layout), layout.tensor, layout.pipeline, layout.data, layout.micro_batches, layout.stated,
                layout.replicas, layout.slices, layout.sums, notes);
}

}  // namespace opdiff
