#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "formats/text/json.h"
#include "read/ascend/reader.h"
#include "report/listing.h"

namespace opdiff {
namespace {

class Shower {
 public:
  explicit Shower(const ShowArguments& arguments) : arguments_(arguments) {}

  void Add(const Contents& contents) {
    PrintWarnings(contents.warnings);
    PrintErrors(contents.failures);
    failed_ = failed_ || !contents.failures.empty();
    arguments_.json ? AddJson(contents) : AddText(contents);
  }

  int Finish() {
    if (arguments_.json) Write(Format("{}\n], \"skipped\": [{}]}}\n", started_ ? "" : kJsonStart, skipped_));
    Print(pending_);
    return failed_ ? kExitTrouble : kExitSame;
  }

 private:
  static constexpr std::string_view kJsonStart = "{\"tensors\": [";

  void Write(std::string_view text) {
    constexpr size_t kPieceBytes = 64 << 10;
    pending_ += text;
    if (pending_.size() < kPieceBytes) return;
    Print(pending_);
    pending_.clear();
  }

  TensorPtr ValuesOf(const ListedTensor& listed) {
    try {
      return arguments_.values && listed.open ? listed.open() : nullptr;
    } catch (const Error& error) {
      PrintError(error.what());
      failed_ = true;
      return nullptr;
    }
  }

  void AddText(const Contents& contents) {
    constexpr size_t kWidestKey = 72;
    const std::string run = contents.place.id.ToString();
    Write(Format("{}{}: {}{}\n", started_ ? "\n" : "", Printable(contents.place.path.native()),
                 Counted(contents.tensors.size(), "tensor"), run.empty() ? "" : " of " + run));
    started_ = true;
    size_t width = 1;
    for (const ListedTensor& listed : contents.tensors)
      width = std::max(width, std::min(listed.key.size(), kWidestKey));
    for (const ListedTensor& listed : contents.tensors)
      Write("  " + ListingLine(listed, width, ValuesOf(listed).get()));
    for (const SkippedItem& item : contents.skipped) {
      Write(Format("  {:{}}  skipped: {}\n", Printable(item.key), width, Printable(item.reason)));
    }
  }

  void AddJson(const Contents& contents) {
    for (const ListedTensor& listed : contents.tensors) {
      Write(Format("{}\n  ", started_ ? "," : kJsonStart));
      started_ = true;
      WriteListingJson(listed, contents.place.id, ValuesOf(listed).get(), [&](std::string_view text) { Write(text); });
    }
    for (const SkippedItem& item : contents.skipped)
      AppendJsonString(skipped_ += skipped_.empty() ? "" : ", ", item.key);
  }

  const ShowArguments& arguments_;
  std::string pending_;
  std::string skipped_;
  bool started_ = false;
  bool failed_ = false;
};

}  // namespace

int RunShow(const ShowArguments& arguments) {
  if (const std::optional<ascend::CompiledModel> model = ascend::ReadIfCompiledModel(arguments.path)) {
    if (arguments.values) Fail("{}: is a graph, which has no values to show; leave out --values", model->origin);
    Print(arguments.json ? GraphListingJson(*model) : GraphListing(*model));
    return kExitSame;
  }
  const Source source = FindRuns(arguments.path);
  PrintWarnings(source.warnings);
  WorkerPool pool(0);
  Shower shower(arguments);
  VisitContents(source, pool, [&](const Contents& contents) { shower.Add(contents); });
  return shower.Finish();
}

}  // namespace opdiff
