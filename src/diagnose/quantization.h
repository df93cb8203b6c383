#pragma once

#include "diagnose/evidence.h"
#include "diagnose/measurements.h"

namespace opdiff {

// A tensor's largest magnitude over its root mean square, where that is not known.
inline constexpr double kUsualCrest = 4;

// Finds out whether the target is quantized on purpose, unless the user has said. If it is, widens the limits of its
// weights and of its layers' replays to what the format's step explains.
void AllowForQuantization(const MeasuredRuns& runs, std::optional<Quantization> stated, WorkerPool& pool,
                          Evidence& evidence);

// The format of the codes that a recorded tensor was decoded from.
Quantization RecordedFormat(const Value& value);

// Whether a layer's error is mostly one factor, and one as large as the `noise` that quantization should give it.
bool IsScaledBeyond(const Metrics& metrics, double noise);

std::string_view Name(Quantization quantization);

}  // namespace opdiff
