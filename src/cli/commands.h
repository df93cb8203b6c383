#pragma once

#include <span>
#include <string>

#include "compare/compare.h"

// Each command returns its exit status, and throws Error for bad input.
namespace opdiff {

inline constexpr int kExitSame = 0;
inline constexpr int kExitDifferent = 1;
inline constexpr int kExitTrouble = 2;

struct CompareArguments {
  CompareOptions options;
  std::optional<Path> output;
  size_t threads = 0;
};
int RunCompare(const CompareArguments& arguments);

struct ShowArguments {
  Path path;
  bool json = false;
  bool values = false;
};
int RunShow(const ShowArguments& arguments);

struct ConvertArguments {
  Path path;
  Path output;
  bool safetensors = false;
};
int RunConvert(const ConvertArguments& arguments);

// These take the words after the program's or the command's name. The first two report their own errors, with
// status 1.
int RunMsaccucmp(std::span<const std::string> words);
int RunMsprobe(std::span<const std::string> words);
int RunOpdiff(std::span<const std::string> words);

}  // namespace opdiff
