#include "report/html/page_source.h"

#include <string_view>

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
