#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/worker_pool.h"
#include "run/run.h"
#include "tensor/tensor.h"

namespace opdiff {

// An output that is further off than this may be of no use.
inline constexpr double kPoorError = 0.2;

// How well one output of the target model stands for the golden's, over all samples.
struct OutputQuality {
  std::string name;
  double error = 0;  // Relative L2, of the worst sample. Infinite if the sizes differ, or only one side is finite.
  // The rows, along the last axis, whose largest element is at the same place on both sides. Of an integer output, the
  // elements that are equal. There are no rows if that axis has one element.
  uint64_t agreeing = 0;
  uint64_t rows = 0;
  bool exact = false;  // It holds integers.
  uint64_t elements = 0;
  double typical_row_error = 0;
  // Of logits: the sum over the rows of the KL divergence of the target's softmax from the golden's, in nats.
  std::optional<double> divergence_sum;

  std::optional<double> Divergence() const {
    return divergence_sum && rows > 0 ? std::optional(*divergence_sum / static_cast<double>(rows)) : std::nullopt;
  }

  std::optional<double> Top1() const {
    return rows == 0 ? std::nullopt : std::optional(static_cast<double>(agreeing) / static_cast<double>(rows));
  }
};

// An output whose name says so holds logits too.
OutputQuality MeasureOutput(std::string name, const TensorPtr& target, const TensorPtr& golden, WorkerPool& pool,
                            bool are_logits = false);

// Likewise for a result of a module, which `value` is in `run`.
OutputQuality MeasureResult(const Run& run, const Value& value, const TensorPtr& target, const TensorPtr& golden,
                            WorkerPool& pool);

// What a narrow or quantized layer loses by itself, when it is given the golden's inputs.
struct LayerCost {
  std::string op;
  std::string precision;  // "float16", "int8", "int4".
  double error = 0;       // Relative L2, of the worst sample.
  // These two are known for PyTorch models: the error that this layer alone makes in the model's largest output, and
  // the one that is left there if it and all costlier layers are kept wide.
  std::optional<double> output_error;
  std::optional<double> remaining_error;
};

// What a comparison of two models gives beside its findings.
struct ModelQuality {
  std::vector<OutputQuality> outputs;
  std::vector<LayerCost> costliest;  // The largest error first.
  std::optional<std::vector<std::string>>
      keep_wide;                   // The fewest layers that bring the error within the user's budget.
  std::optional<uint64_t> seed;    // If any input was random.
  std::vector<std::string> notes;  // What was chosen or written for the user, as sentences.

  // These two merge with what earlier samples gave.
  void Add(const OutputQuality& output);
  void Add(const LayerCost& cost);
  // Takes the costs of all layers at once. `error` is that of the output that they were measured on, and
  // `other` is what the code between the layers does to it.
  void Rank(std::vector<LayerCost> costs, double other, double error, std::optional<double> budget);
  // The names of those that are too far off to be of much use.
  std::vector<std::string> PoorOutputs() const;
};

}  // namespace opdiff
