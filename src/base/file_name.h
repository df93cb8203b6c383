#pragma once

#include <string>
#include <string_view>

// Text from an input becomes part of a path only through one of these.
namespace opdiff {

// For reading: whether `relative` names something in the folder that it starts from, or below it. Links are the
// user's own, and are not looked at.
bool StaysInFolder(std::string_view relative);

// For writing: one visible file's name. Slashes and control characters become '_', which also goes before a first dot.
std::string AsFileName(std::string text);

}  // namespace opdiff
