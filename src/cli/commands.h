#pragma once

#include <span>
#include <string>

#include "compare/compare.h"
#include "parts/ray.h"

// Each command returns its exit status, and throws Error for bad input.
namespace opdiff {

inline constexpr int kExitSame = 0;
inline constexpr int kExitDifferent = 1;
inline constexpr int kExitTrouble = 2;
// --part exits so whatever the part holds, so that a job that waits for its success goes on to merge.
inline constexpr int kExitSaved = 0;

struct CompareArguments {
  CompareOptions options;
  std::map<std::string, std::vector<std::string>> given;  // The texts that those came from, by name.
  std::optional<Path> output;
  size_t threads = 0;
};
int RunCompare(const CompareArguments& arguments);
// It needs an output folder.
int RunPart(const CompareArguments& arguments, PartNumber number, bool node_local);
int RunOnRay(const CompareArguments& arguments, const RayOptions& ray);

// Puts an empty word after a --ray that no address follows, so that it takes no path for one. An address is "auto",
// HOST:PORT or ray://HOST, and names no file.
std::vector<std::string> WithRayAddress(std::span<const std::string> words);

struct MergeArguments {
  std::vector<Path> parts;
  std::optional<Path> output;
  size_t threads = 0;
};
int RunMerge(const MergeArguments& arguments);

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
