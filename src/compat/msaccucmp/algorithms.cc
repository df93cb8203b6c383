#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "compat/msaccucmp/compare_flags.h"

namespace opdiff::msaccucmp {
namespace {

// In the order of Metric.
constexpr std::string_view kTitles[] = {
    "CosineSimilarity",          "MaxAbsoluteError",  "AccumulatedRelativeError", "RelativeEuclideanDistance",
    "KullbackLeiblerDivergence", "StandardDeviation", "MeanAbsoluteError",        "RootMeanSquareError",
    "MaxRelativeError",          "MeanRelativeError",
};

Algorithm* Named(std::vector<Algorithm>& algorithms, std::string_view title) {
  const auto found = std::ranges::find(algorithms, title, &Algorithm::title);
  return found == algorithms.end() ? nullptr : &*found;
}

// A script with the name of a built-in metric takes its place.
void AddScripts(const Path& root, std::vector<Algorithm>& known) {
  constexpr std::string_view kPrefix = "alg_";
  const Path folder = root / "algorithm";
  for (const Path& file : IsFolder(folder) ? ListFolder(folder) : std::vector<Path>()) {
    const std::string stem = file.stem();
    if (file.extension() != ".py" || !stem.starts_with(kPrefix) || stem == kPrefix) continue;
    const Algorithm script{.title = stem.substr(kPrefix.size()), .script = file};
    Algorithm* same = Named(known, script.title);
    (same != nullptr ? *same : known.emplace_back()) = script;
  }
}

std::vector<Algorithm> Choose(const Given& given, std::vector<Algorithm> known) {
  const std::string text = given.Find("--algorithm").value_or("all");
  if (Lowercase(text) == "all") return known;
  std::vector<Algorithm> chosen;
  for (const std::string_view word : SplitTrimmed(text, ',')) {
    const int64_t number = ParseCount(word).value_or(INT64_MAX);
    const Algorithm* algorithm = number < std::ssize(kTitles) ? &known[number] : Named(known, word);
    if (algorithm == nullptr) {
      Fail(
          "{}: -alg '{}' names no algorithm; give all, numbers from 0 to 9, names such as {}, or the NAME of an "
          "algorithm/alg_NAME.py under -c",
          given.command(), word, kTitles[0]);
    }
    if (Named(chosen, algorithm->title) == nullptr) chosen.push_back(*algorithm);
  }
  return chosen;
}

// "Name:key=value,key=value;Other:key=value".
void AddOptions(const Given& given, const std::string& text, std::vector<Algorithm>& chosen) {
  for (const std::string_view entry : SplitTrimmed(text, ';')) {
    if (entry.empty()) continue;
    const size_t colon = std::min(entry.find(':'), entry.size());
    Algorithm* algorithm = Named(chosen, entry.substr(0, colon));
    if (algorithm == nullptr || algorithm->metric) {
      Fail("{}: -a names {}, which is no script that -c and -alg chose; the built-in metrics take no options",
           given.command(), entry.substr(0, colon));
    }
    for (const std::string_view option : SplitTrimmed(entry.substr(std::min(colon + 1, entry.size())), ',')) {
      const size_t equals = option.find('=');
      if (equals == 0 || equals == std::string::npos) {
        Fail("{}: -a has '{}' for an option; write \"Name:key=value,key=value;Other:key=value\"", given.command(),
             option);
      }
      algorithm->options.emplace_back(option.substr(0, equals), option.substr(equals + 1));
    }
  }
}

}  // namespace

std::vector<Algorithm> AllAlgorithms() {
  std::vector<Algorithm> all;
  for (const std::string_view title : kTitles) all.push_back({std::string(title), static_cast<Metric>(all.size())});
  return all;
}

std::vector<Algorithm> AlgorithmsOf(const Given& given) {
  std::vector<Algorithm> known = AllAlgorithms();
  if (const auto root = given.Find("--custom_script_path")) AddScripts(*root, known);
  std::vector<Algorithm> chosen = Choose(given, std::move(known));
  if (const auto text = given.Find("--algorithm_options")) AddOptions(given, *text, chosen);
  return chosen;
}

}  // namespace opdiff::msaccucmp
