#include "report/layouts.h"

#include "base/format.h"
#include "base/text.h"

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

Json LayoutJson(const RankLayout& layout) {
  return Json::Object({{"side", SideName(layout)},
                       {"tp", layout.tensor},
                       {"pp", layout.pipeline},
                       {"dp", layout.data},
                       {"micro_batches", layout.micro_batches},
                       {"stated", layout.stated},
                       {"replicas", layout.replicas},
                       {"slices", layout.slices},
                       {"sums", layout.sums},
                       {"notes", Json::Each(layout.notes)}});
}

}  // namespace opdiff
