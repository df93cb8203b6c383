#include "report/screen.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "report/evidence_lines.h"
#include "report/words.h"

namespace opdiff {
namespace {

constexpr size_t kFindingsShown = 10;
constexpr size_t kMessagesShown = 10;
constexpr size_t kOutputsShown = 10;
constexpr size_t kCostsShown = 5;
constexpr size_t kColumnCharacters = 70;
constexpr size_t kNameCharacters = 160;
constexpr size_t kMessageCharacters = 900;

constexpr std::string_view kBold = "1";
constexpr std::string_view kDim = "2";
constexpr std::string_view kRed = "1;31";
constexpr std::string_view kGreen = "1;32";
constexpr std::string_view kYellow = "1;33";

std::string OutputText(const OutputQuality& output) {
  if (output.error == 0) return "is identical";
  if (output.exact && output.rows > 0)
    return Format("{} of {} are equal", Grouped(output.agreeing), Counted(output.rows, "element"));
  std::string error = std::isfinite(output.error) ? "differs by " + ErrorText(output.error)
                                                  : "differs in size, or in where it is finite or zero";
  if (output.rows == 0) return error;
  return Format("{}; top-1 agrees in {} of {}{}", error, Grouped(output.agreeing), Counted(output.rows, "row"),
                output.Divergence() ? Format("; KL divergence {}", TwoDigits(*output.Divergence())) : "");
}

std::string CostText(const LayerCost& cost) {
  std::string own = Format("{} in {}", ErrorText(cost.error), cost.precision);
  if (!cost.output_error) return own;
  return Format("{}, which moves them by {}; {} is left if it and those above are wide", own,
                ErrorText(*cost.output_error), ErrorText(cost.remaining_error.value_or(0)));
}

class Screen {
 public:
  Screen(const Result& result, const ScreenStyle& style) : result_(result), style_(style) {}

  std::string Render() && {
    const std::string_view colours[] = {kGreen, kGreen, kRed, kYellow};
    text_ = Paint(colours[static_cast<size_t>(result_.verdict)], Headline(result_)) + "\n";
    for (size_t i = 0; i < std::min(result_.findings.size(), kFindingsShown); ++i) {
      const Finding& finding = result_.findings[i];
      AddBlock(finding.op, finding.run, FindingLines(finding, result_));
    }
    if (result_.findings.size() > kFindingsShown) AddRest(result_.findings.size() - kFindingsShown, "\n");
    AddOutputs();
    AddCosts();
    AddMessages("Layout:", LayoutLines(result_.layouts));
    AddMessages("Not compared:", result_.gaps);
    AddMessages("Warnings:", result_.warnings);
    AddNotes();
    AddClosing();
    if (!result_.explained.empty()) text_ += "\n" + Paint(kYellow, "Explained:") + "\n";
    for (const Explained& explained : result_.explained)
      AddBlock(explained.op, explained.run, ExplainedLines(explained, result_));
    if (result_.unexplained > 0)
      text_ += Format("\n  and {} more; give a narrower pattern to see them\n", Grouped(result_.unexplained));
    return std::move(text_);
  }

 private:
  std::string Paint(std::string_view code, const std::string& text) const {
    return style_.colour ? Format("\x1b[{}m{}\x1b[0m", code, text) : text;
  }

  void AddRest(size_t count, std::string_view before) {
    text_ += Format("{}  and {} more; {}\n", before, Grouped(count), style_.whole_list);
  }

  void AddBlock(const std::string& op, const RunId& id, std::vector<EvidenceLine> lines) {
    const std::string run = Printable(id.ToString(), kNameCharacters);
    text_ += Format("\n  {}{}\n", Paint(kBold, Printable(op, kNameCharacters)),
                    run.empty() ? "" : "    " + Paint(kDim, run));
    size_t width = 0;
    for (EvidenceLine& line : lines) {
      line.label = Printable(line.label, 40);
      width = std::max(width, line.label.size());
    }
    for (const EvidenceLine& line : lines) {
      text_ += Format("    {} {}\n", Paint(kDim, Format("{:{}}", line.label, width)),
                      Printable(line.text, kMessageCharacters));
    }
  }

  // Names in one column, and what is said of each in another.
  void AddTable(const std::string& title, std::vector<EvidenceLine> rows, size_t left_out) {
    if (rows.empty()) return;
    text_ += "\n" + Paint(kBold, title) + "\n";
    size_t width = 0;
    for (EvidenceLine& row : rows) {
      row.label = Printable(row.label, kColumnCharacters);
      width = std::max(width, row.label.size());
    }
    for (const EvidenceLine& row : rows) text_ += Format("  {:{}}  {}\n", row.label, width, row.text);
    if (left_out > 0) AddRest(left_out, "");
  }

  void AddOutputs() {
    std::vector<OutputQuality> outputs = result_.models.outputs;
    // A decoder has dozens. The first is the one that counts, and of the others the worst are shown.
    if (outputs.size() > kOutputsShown)
      std::ranges::stable_sort(outputs.begin() + 1, outputs.end(), std::greater<>(), &OutputQuality::error);
    std::vector<EvidenceLine> rows;
    for (size_t i = 0; i < std::min(outputs.size(), kOutputsShown); ++i)
      rows.push_back({outputs[i].name, OutputText(outputs[i])});
    AddTable("Outputs:", rows, outputs.size() - rows.size());
  }

  void AddCosts() {
    // Beside a fault of another kind, what rounding costs is of no interest.
    if ((!result_.findings.empty() && !result_.findings[0].in_graph && result_.findings[0].cause != Cause::kPrecision))
      return;
    std::vector<EvidenceLine> rows;
    for (const LayerCost& cost : result_.models.costliest) {
      if (rows.size() < kCostsShown) rows.push_back({cost.op, CostText(cost)});
    }
    const bool by_effect = !rows.empty() && result_.models.costliest[0].output_error;
    AddTable(by_effect ? "Layers that cost the outputs most:" : "Layers that lose most by themselves:", rows, 0);
    if (const auto& layers = result_.models.keep_wide) {
      text_ +=
          Format("\n{}\n", layers->empty() ? "No layer needs a wider type to meet --error-budget."
                                           : Printable(Format("To meet --error-budget, keep {} wide: {}",
                                                              Counted(layers->size(), "layer"), Listed(*layers, 8)),
                                                       kMessageCharacters));
    }
  }

  void AddNotes() {
    std::vector<std::string> notes = result_.models.notes;
    if (const std::optional<uint64_t> seed = result_.models.seed)
      notes.insert(notes.begin(), Format("The inputs are random, from --seed {}.", *seed));
    AddMessages("Notes:", notes);
  }

  void AddMessages(const std::string& title, const std::vector<std::string>& messages) {
    if (messages.empty()) return;
    text_ += "\n" + Paint(kYellow, title) + "\n";
    for (size_t i = 0; i < std::min(messages.size(), kMessagesShown); ++i) {
      text_ += "  " + Printable(messages[i], kMessageCharacters) + "\n";
    }
    if (messages.size() > kMessagesShown) AddRest(messages.size() - kMessagesShown, "");
  }

  void AddClosing() {
    const Counts& counts = result_.counts;
    std::string closing;
    const auto add = [&](uint64_t count, std::string_view noun, std::string_view one, std::string_view many) {
      if (count > 0) closing += Format("{} {}. ", Counted(count, noun), count == 1 ? one : many);
    };
    const std::string_view it = result_.findings.size() > 1 ? "them" : "it";
    add(result_.findings.empty() ? 0 : result_.inheriting, result_.loose ? "later tensor" : "later operator",
        Format("inherits {}", it), Format("inherit {}", it));
    if (result_.findings.empty() && result_.largest_error > 0) {
      closing += Format("The largest error is {}, in {}. ", ErrorText(result_.largest_error),
                        Printable(result_.largest_error_tensor, kNameCharacters));
    }
    if (result_.checked && counts.compared > 0) closing += CheckedText(*result_.checked);
    add(counts.not_compared, "tensor", "was not compared", "were not compared");
    add(counts.target_only, "tensor", "is only in the target", "are only in the target");
    add(counts.golden_only, "tensor", "is only in the golden", "are only in the golden");
    add(counts.ignored, "tensor", "was ignored", "were ignored");
    if (!closing.empty()) text_ += "\n" + closing.substr(0, closing.size() - 1) + "\n";
    if (!result_.checked && result_.basis == Detail::kStatistics && counts.compared > 0 && result_.findings.empty()) {
      text_ +=
          "Only statistics were compared: they miss misplaced and few wrong elements. To see those, dump with task "
          "\"tensor\".\n";
    }
  }

  const Result& result_;
  const ScreenStyle& style_;
  std::string text_;
};

}  // namespace

std::string RenderScreen(const Result& result, const ScreenStyle& style) { return Screen(result, style).Render(); }

}  // namespace opdiff
