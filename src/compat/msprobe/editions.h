#pragma once

#include <optional>
#include <string_view>

#include "compat/msprobe/flags.h"

// Which release of msprobe is imitated, for the command line and for Python alike.
namespace opdiff::msprobe {

inline constexpr std::string_view kNewestRelease = "26.2.0";

// The edition of the version that was given, or else of OPDIFF_MSPROBE_VERSION; nothing if neither is. Throws Error for
// a version whose tables opdiff does not write. `label` stands before a given one in that message.
std::optional<Edition> ChosenEdition(const std::optional<std::string>& given, std::string_view label);

// Whether OPDIFF_MSPROBE_FORMAT asks for XLSX. Throws Error if it names no format.
bool XlsxByDefault();

// What only 1.1 and 8.x can be asked.
struct OlderSwitches {
  bool stack_mode = false;
  bool advisor = true;
  bool highlight = false;
};

// Sets the flags to do as that older edition does. The paths must be set already.
void FollowOlderEdition(Edition edition, const OlderSwitches& switches, CompareFlags& flags);

}  // namespace opdiff::msprobe
