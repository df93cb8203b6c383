#include "compat/msprobe/editions.h"

#include <algorithm>

#include "base/environment.h"
#include "base/fail.h"
#include "base/text.h"

namespace opdiff::msprobe {
namespace {

// Only these releases have an edition's columns and rows. Those from 1.2 to 8.1 are each somewhere in between.
constexpr std::pair<std::string_view, Edition> kVersions[] = {
    {"1.0", Edition::k1},          {"1.0.4", Edition::k1}, {"1.1", Edition::k1},   {"1.1.0", Edition::k1},
    {"1.1.1", Edition::k1},        {"8", Edition::k8},     {"8.2", Edition::k8},   {"8.2.0", Edition::k8},
    {"8.2.1", Edition::k8},        {"8.3", Edition::k8},   {"8.3.0", Edition::k8}, {"8.3.1", Edition::k8},
    {"8.3.2", Edition::k8},        {"8.3.3", Edition::k8}, {"26", Edition::k26},   {"26.2", Edition::k26},
    {kNewestRelease, Edition::k26}};

}  // namespace

std::optional<Edition> ChosenEdition(const std::optional<std::string>& given, std::string_view label) {
  const std::string version = given.value_or(Environment("OPDIFF_MSPROBE_VERSION"));
  if (!given && version.empty()) return std::nullopt;
  const auto* found = std::ranges::find(kVersions, version, &std::pair<std::string_view, Edition>::first);
  if (found != std::end(kVersions)) return found->second;
  Fail("{}{} names no version whose tables opdiff writes; give 1.1, 8 (for 8.2 and 8.3) or 26",
       given ? label : "OPDIFF_MSPROBE_VERSION=", Printable(version, 40));
}

bool XlsxByDefault() {
  const std::string format = Environment("OPDIFF_MSPROBE_FORMAT");
  if (Lowercase(format) == "xlsx") return true;
  if (format.empty() || Lowercase(format) == "csv") return false;
  Fail("OPDIFF_MSPROBE_FORMAT={} names no format; set it to xlsx or csv", format);
}

void FollowOlderEdition(Edition edition, const OlderSwitches& switches, CompareFlags& flags) {
  // Each of a folder's ranks has its own stack file.
  if (IsFolder(flags.target)) flags.stack_file.clear();
  const bool oldest = edition == Edition::k1;
  flags.edition = edition;
  flags.xlsx = true;
  flags.stack_column = switches.stack_mode || (!oldest && flags.stack_file.empty());
  flags.advisor = switches.advisor;
  flags.highlight = switches.highlight || oldest;
}

}  // namespace opdiff::msprobe
