// What the tables of those modes share.

#pragma once

#include <array>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "compare/plan.h"
#include "compat/msprobe/cells.h"
#include "compat/msprobe/kernels/commands.h"
#include "read/kernels/listing.h"

namespace opdiff::msprobe {

using Cell = std::variant<std::string, double, int64_t>;

struct KernelRow {
  std::vector<Cell> cells;
  bool compared = false;
  bool low = false;     // Its cosine is under 0.99, or undefined.
  std::string failure;  // A file could not be read.
};

// As Python prints a number.
std::string NumberText(double number);

// The file's suffix says whether it is CSV or XLSX. Adds the table and its rows' failures to the outcome.
void WriteKernelTable(const Path& path, const std::vector<std::string>& titles, const std::vector<KernelRow>& rows,
                      WorkerPool& pool, msaccucmp::Outcome& outcome);

// Max, min, mean and norm. All are NaN if an element is, or if there is none. Throws Error.
std::array<double, kStatisticCount> StatisticsOf(const Tensor& tensor);
// With the digits of that type, as msprobe computes a mean or a norm in it. That of integers is a float32.
double InPrecisionOf(DType dtype, double number);

// A tensor of the target and one of the golden. Either may be null.
using TensorPair = std::array<const kernels::KernelTensor*, 2>;

// The k-th tensor of a key pairs with the golden's k-th. Those that only the golden has come last.
std::vector<TensorPair> PairByKey(const kernels::KernelListing& target, const kernels::KernelListing& golden,
                                  const std::function<std::string(const kernels::KernelTensor&)>& key);

// What the files of such a pair give.
struct PairOfFiles {
  std::array<std::optional<std::array<double, kStatisticCount>>, 2> statistics;
  std::array<DType, 2> dtypes{};
  std::optional<Metrics> metrics;  // Only of equal shapes.
  std::array<std::optional<double>, MetricCells::kCount> numbers;
  std::string failure;
};

PairOfFiles MeasureFiles(const TensorPair& pair, bool may_be_raw, WorkerPool& pool);

// Pairs the runs of two paths, and starts the outcome. Throws Error, with `remedy`, unless a reader knows each.
Plan PlanKernelTables(const KernelFlags& flags,
                      const std::array<std::vector<std::shared_ptr<const Reader>>, 2>& readers, std::string_view remedy,
                      msaccucmp::Outcome& outcome);

// A pair of runs that cannot be read is a failure, and stops no other.
void ForEachPair(const Plan& plan, Progress* progress, msaccucmp::Outcome& outcome,
                 const std::function<void(const PlacePair&)>& compare);

void AddMessagesOf(const kernels::KernelListing& listing, msaccucmp::Outcome& outcome);

}  // namespace opdiff::msprobe
