#include "report/html/html_report.h"

#include <algorithm>
#include <string_view>

#include "base/format.h"
#include "opdiff/version.h"
#include "report/html/packing.h"
#include "report/html/page_data.h"
#include "report/html/port_data.h"

namespace opdiff::html {
namespace {

constexpr std::string_view kDocument =
#include "embedded/report/page/report.html.inc"
    ;

constexpr std::string_view kStyles[] = {
#include "embedded/report/page/theme.css.inc"
    ,
#include "embedded/report/page/layout.css.inc"
    ,
#include "embedded/report/page/lists.css.inc"
    ,
};

// A module follows those that it imports.
constexpr std::string_view kModules[] = {
#include "embedded/report/page/dom.js.inc"
    ,
#include "embedded/report/page/words.js.inc"
    ,
#include "embedded/report/page/states.js.inc"
    ,
#include "embedded/report/page/packing.js.inc"
    ,
#include "embedded/report/page/run.js.inc"
    ,
#include "embedded/report/page/address.js.inc"
    ,
#include "embedded/report/page/virtual_list.js.inc"
    ,
#include "embedded/report/page/canvas.js.inc"
    ,
#include "embedded/report/page/heat_map.js.inc"
    ,
#include "embedded/report/page/distributions.js.inc"
    ,
#include "embedded/report/page/inside.js.inc"
    ,
#include "embedded/report/page/findings.js.inc"
    ,
#include "embedded/report/page/models.js.inc"
    ,
#include "embedded/report/page/overview.js.inc"
    ,
#include "embedded/report/page/chart_data.js.inc"
    ,
#include "embedded/report/page/chart_paint.js.inc"
    ,
#include "embedded/report/page/chart.js.inc"
    ,
#include "embedded/report/page/rank_grid.js.inc"
    ,
#include "embedded/report/page/rank_map.js.inc"
    ,
#include "embedded/report/page/port.js.inc"
    ,
#include "embedded/report/page/tree_model.js.inc"
    ,
#include "embedded/report/page/tree.js.inc"
    ,
#include "embedded/report/page/operator.js.inc"
    ,
#include "embedded/report/page/table_query.js.inc"
    ,
#include "embedded/report/page/table.js.inc"
    ,
#include "embedded/report/page/main.js.inc"
    ,
};

// The modules import each other so that each can be linted alone. In the page they are one, and share their names.
std::string WithoutImports(std::string_view source) {
  std::string text = "\n" + std::string(source);
  for (size_t at = text.find("\nimport "); at != std::string::npos; at = text.find("\nimport ", at)) {
    text.erase(at, text.find(';', at) + 1 - at);
  }
  return text;
}

}  // namespace

PageSource AssemblePage() {
  std::string style = "<style>\n";
  for (const std::string_view sheet : kStyles) style += sheet;
  std::string script = "<script type=\"module\">";
  for (const std::string_view source : kModules) script += WithoutImports(source);

  const size_t head_end = kDocument.find("</head>");
  const size_t body_end = kDocument.find("</body>");
  PageSource page{std::string(kDocument.substr(0, body_end)), script + "</script>\n"};
  page.before_data.insert(head_end, style + "</style>\n");
  page.after_data += kDocument.substr(body_end);
  return page;
}

}  // namespace opdiff::html

namespace opdiff {
namespace {

// The sizes of the file from which a run gets a line in the list of runs, and no more.
constexpr uint64_t kCleanBytes = 10'000'000;      // For a run without a finding.
constexpr uint64_t kRecurringBytes = 20'000'000;  // For one whose findings all show in a run that was kept.
constexpr uint64_t kNovelBytes = 50'000'000;

}  // namespace

uint64_t RunPage::SizeBytes() const {
  uint64_t size_bytes = head.size();
  for (const std::string& block : operators) size_bytes += block.size();
  return size_bytes / 3 * 4;
}

RunPage ListRun(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  RunPage page{.name = runs.id.ToString()};
  // The rank where a fault begins often blames the same operator as those that it reaches, but in another way.
  for (const Finding& finding : diagnosis.findings)
    page.blamed.push_back(
        Format("{} {} {}", finding.op, static_cast<int>(finding.cause), static_cast<int>(finding.pattern)));
  return page;
}

void FillPage(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool, RunPage& page) {
  page.head = html::Pack(
      html::RunHeadJson(runs, diagnosis, GatherInsides(runs, diagnosis, pool), html::PortJson(runs, diagnosis, pool)));
  page.operators = html::PackOperators(runs, diagnosis, pool);
}

bool PageBudget::IsNovel(const std::vector<std::string>& blamed) const {
  return std::ranges::any_of(blamed, [&](const std::string& op) { return !shown_.contains(op); });
}

bool PageBudget::HasRoomFor(const std::vector<std::string>& blamed) const {
  return size_bytes_ < (IsNovel(blamed) ? kNovelBytes : blamed.empty() ? kCleanBytes : kRecurringBytes);
}

// While the report is below kCleanBytes, it has kept every run. Below kRecurringBytes, it has kept every run with a
// finding. Below kNovelBytes, it shows all that was blamed.
bool PageBudget::MayHaveRoomFor(const std::vector<std::string>& blamed) const {
  return blamed.empty() ? size_bytes_ < kCleanBytes : faulty_bytes_ < kRecurringBytes || IsNovel(blamed);
}

void PageBudget::Spend(const RunPage& page) {
  size_bytes_ += page.SizeBytes();
  if (!page.blamed.empty()) faulty_bytes_ += page.SizeBytes();
  shown_.insert(page.blamed.begin(), page.blamed.end());
}

HtmlReport::HtmlReport(Path path) : file_(std::move(path)) { file_.Write(html::AssemblePage().before_data); }

void HtmlReport::Add(const RunPage& page) {
  const size_t number = run_count_++;
  const bool kept = !page.head.empty() && HasRoomFor(page.blamed);
  runs_.Append(Json::Object({{"name", page.name}, {"kept", kept}}));
  if (!kept) return;
  budget_.Spend(page);
  file_.Write(html::Block(Format("head-{}", number), page.head));
  for (const std::string& block : page.operators) file_.Write(html::Block(Format("operators-{}", number), block));
}

OutputFile& HtmlReport::Finish(const Result& result, const Invocation& invocation) {
  const auto words = [](const std::vector<std::string>& option) { return Json::Each(option); };
  file_.Write(html::Block("report", html::Pack(Json::Object({{"version", Version()},
                                                             {"target", invocation.target},
                                                             {"golden", invocation.golden},
                                                             {"options", Json::Each(invocation.options, words)},
                                                             {"runs", runs_},
                                                             {"result", html::ResultJson(result)}}))));
  file_.Write(html::AssemblePage().after_data);
  return file_;
}

}  // namespace opdiff
