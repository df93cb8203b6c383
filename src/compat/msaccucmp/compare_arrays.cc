#include "base/fail.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compat/msaccucmp/compare_files.h"
#include "compat/msaccucmp/metric_columns.h"
#include "compat/timestamp.h"
#include "formats/tensor_file.h"

namespace opdiff::msaccucmp {
namespace {

TensorPtr OpenArray(const Path& path) {
  const TensorFile file = ReadTensorFile(path);
  if (file.tensors.size() != 1 || !file.skipped.empty()) {
    Fail("{}: does not hold one array and nothing else; compare such files with: opdiff TARGET GOLDEN", path.native());
  }
  return file.tensors[0].tensor;
}

Outcome MeasureArrays(const Path& target_file, const Path& golden_file, const MetricColumns& columns, WorkerPool& pool,
                      Progress* progress) {
  const TensorPtr target = OpenArray(target_file);
  const TensorPtr golden = OpenArray(golden_file);
  if (target->shape() != golden->shape()) {
    Fail("{}: has shape {}, but {} has {}; give arrays of one shape", target_file.native(), ShapeText(target->shape()),
         golden_file.native(), ShapeText(golden->shape()));
  }
  if (progress != nullptr) progress->bytes_known += target->size_bytes() + golden->size_bytes();
  const MetricCells row = columns.Cells({.metrics = Measure(*target, *golden, columns.options(), pool, progress),
                                         .scalar = IsScalar(target->shape()),
                                         .target_file = target_file.native(),
                                         .golden_file = golden_file.native(),
                                         .open = [&] { return std::pair(target, golden); }});
  Outcome outcome{.main_command = {target_file, golden_file}};
  const std::vector<std::string> titles = columns.Titles();
  for (size_t i = 0; i < titles.size(); ++i) outcome.lines.push_back(Format("{}: {}", titles[i], row.cells[i]));
  if (!row.reason.empty()) outcome.warnings.push_back(row.reason);
  return outcome;
}

}  // namespace

Outcome CompareArrays(const CompareFlags& flags, WorkerPool& pool, Progress* progress) {
  Outcome outcome =
      MeasureArrays(flags.target, flags.golden, MetricColumns(flags.algorithms, flags.max_elements), pool, progress);
  if (flags.output != CompareFlags().output) {
    outcome.warnings.push_back(
        Format("{}: nothing is written there for two .npy files; use file_compare for that", flags.output.native()));
  }
  return outcome;
}

Outcome FileCompare(const FileCompareFlags& flags, WorkerPool& pool, Progress* progress) {
  CheckOutputFolder(flags.output);
  std::vector<Algorithm> algorithms = AllAlgorithms();
  std::erase_if(algorithms, [](const Algorithm& algorithm) {
    return algorithm.metric == Metric::kDivergence || algorithm.metric == Metric::kDeviation;
  });
  Outcome outcome = MeasureArrays(flags.target, flags.golden, MetricColumns(algorithms), pool, progress);
  const ReservedTimestamp time(flags.output, std::time(nullptr));
  OutputFile file(flags.output / Format("file_result_{}.txt", time.text()));
  for (const std::string& line : outcome.lines) file.Write(line + '\n');
  file.Commit();
  outcome.files.push_back(file.path());
  return outcome;
}

}  // namespace opdiff::msaccucmp
