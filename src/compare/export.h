// An ONNX model against a run of the code that it was exported from, or against outputs that were saved.

#pragma once

#include "compare/compare.h"

namespace opdiff {

// Whether one side is an ONNX model, and the other a run.
bool IsExport(const CompareOptions& options);

// Runs the model on the other side's inputs, and pairs the two as implementations of one model. Throws Error.
MeasuredRuns MeasureExport(const CompareOptions& options, const port::Job& job, WorkerPool& pool, Progress* progress);

}  // namespace opdiff
