#include "compat/msaccucmp/custom_algorithms.h"

#include "base/fail.h"
#include "formats/npy_writer.h"

namespace opdiff::msaccucmp {
namespace {

constexpr std::string_view kScript =
#include "embedded/compat/msaccucmp/custom_algorithms.py.inc"
    ;

Cell FailedCell(const std::string& name, const Error& error) {
  return {std::string(kNotComputed), Format("Failed to execute 'compare' in '{}'. {}", name, error.what())};
}

}  // namespace

CustomAlgorithms::CustomAlgorithms(const std::vector<Algorithm>& algorithms)
    : helper_(kScript, "running the algorithms of -c", "numpy") {
  for (const Algorithm& algorithm : algorithms) {
    if (algorithm.metric) continue;
    std::vector<std::string> request = {"load", algorithm.title, algorithm.script};
    for (const auto& [key, value] : algorithm.options) request.insert(request.end(), {key, value});
    helper_.Call(request);
    names_.push_back(algorithm.title);
  }
}

std::vector<Cell> CustomAlgorithms::Run(const MeasuredPair& pair) {
  const std::lock_guard lock(mutex_);
  const Path target_copy = scratch_.path() / "target.npy";
  const Path golden_copy = scratch_.path() / "golden.npy";
  std::vector<Cell> cells;
  try {
    const auto [target, golden] = pair.open();
    WriteNpy(*target, target_copy);
    WriteNpy(*golden, golden_copy);
  } catch (const Error& error) {
    for (const std::string& name : names_) cells.push_back(FailedCell(name, error));
    return cells;
  }
  for (const std::string& name : names_) {
    try {
      const std::vector<std::string> reply = helper_.Call(
          {"run", name, target_copy, golden_copy, std::to_string(pair.metrics.elements), AbsolutePath(pair.target_file),
           AbsolutePath(pair.golden_file), pair.scalar ? "Scalar" : "Tensor"});
      cells.push_back({reply.at(0), reply.at(1)});
    } catch (const Error& error) {
      cells.push_back(FailedCell(name, error));
    }
  }
  return cells;
}

}  // namespace opdiff::msaccucmp
