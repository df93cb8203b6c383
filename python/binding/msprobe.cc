#include <nanobind/stl/map.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>

#include "binding/binding.h"
#include "binding/caller.h"
#include "compat/msprobe/compare_dumps.h"
#include "compat/msprobe/flags.h"

namespace opdiff::python {
namespace {

using Texts = std::map<std::string, nb::bytes>;
using Switches = std::set<std::string>;  // Those that are on.

msprobe::CompareFlags FlagsOf(const Texts& texts, const Switches& on) {
  const auto text = [&](const char* name) {
    return texts.contains(name) ? std::optional(ToText(texts.at(name))) : std::nullopt;
  };
  msprobe::CompareFlags flags{.target = text("target").value(),
                              .golden = text("golden").value(),
                              .output = text("output_path").value(),
                              .fuzzy = on.contains("fuzzy_match"),
                              .data_mapping = text("data_mapping"),
                              .cell_mapping = text("cell_mapping"),
                              .api_mapping = text("api_mapping"),
                              .layer_mapping = text("layer_mapping"),
                              .diff_analyze = on.contains("first_diff_analyze") || on.contains("diff_analyze"),
                              .right_matmul = text("config").value_or(""),
                              .suffix = text("suffix").value_or(""),
                              .tensor_log = on.contains("is_print_compare_log"),
                              .stack_file = text("stack").value_or("")};
  std::optional<msprobe::Edition> edition = msprobe::ChosenEdition(text("msprobe_version"), "msprobe_version=");
  // As on the command line, the variable does not change a call that only 26.x understands.
  if (on.contains("newer_form") && !text("msprobe_version")) edition = msprobe::Edition::k26;
  if (edition == msprobe::Edition::k26) {
    flags.xlsx = on.contains("xlsx") || msprobe::XlsxByDefault();
  } else {
    msprobe::FollowOlderEdition(edition.value_or(msprobe::Edition::k8),
                                {on.contains("stack_mode"), on.contains("auto_analyze"), on.contains("highlight")},
                                flags);
  }
  return flags;
}

nb::list FilesOf(const msprobe::CompareOutcome& outcome) {
  nb::list files;
  const auto add = [&](const Path& path) {
    if (!path.empty()) files.append(ToBytes(path.native()));
  };
  for (const msprobe::TableOutputs& table : outcome.tables) {
    for (const Path& part : table.parts) add(part);
    add(table.advice);
  }
  for (const msprobe::Analysis& analysis : outcome.analyses) {
    for (const msprobe::WrittenEntries& rank : analysis.ranks) add(rank.path);
    add(analysis.path);
  }
  for (const Path& path : outcome.data_mappings) add(path);
  return files;
}

// The files that were written, the warnings and the failures.
nb::tuple CompareDumps(const Texts& texts, const Switches& on, const nb::callable& log) {
  const msprobe::CompareFlags flags = FlagsOf(texts, on);
  Caller caller;
  const msprobe::Log hand_over = [&](std::string_view lines) { caller.Ask([&] { log(ToBytes(lines)); }); };
  msprobe::CompareOutcome outcome;
  caller.Await([&] {
    WorkerPool pool(flags.threads, &caller.progress());
    outcome = msprobe::CompareDumps(flags, pool, hand_over, &caller.progress());
  });
  return nb::make_tuple(FilesOf(outcome), ListOf(outcome.warnings), ListOf(outcome.failures));
}

}  // namespace

void DefineMsprobe(nb::module_& module) { module.def("msprobe_compare", CompareDumps); }

}  // namespace opdiff::python
