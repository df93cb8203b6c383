// Measures the chosen pairs, and gives up those that prove to hold other things.
//
// A norm whose gain went into the next projection gives a tensor that is near the golden's, and yet is another thing.
// So does a faulty norm. What follows tells them apart: an error goes on, or is added to a larger tensor and can be
// found in that sum, while a difference of form is gone in the next pair.

#pragma once

#include "port/pairs.h"

namespace opdiff::port {

// Throws Error.
void MeasureAndConfirm(Port& port, WorkerPool& pool, Progress* progress);

// One number for how far off a pair is, as a whole or in some rows.
double SizeOfError(const Metrics& metrics);

}  // namespace opdiff::port
