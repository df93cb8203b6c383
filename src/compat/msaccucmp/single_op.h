#pragma once

#include "compat/msaccucmp/dump_rows.h"
#include "compat/msaccucmp/outcome.h"

namespace opdiff::msaccucmp {

// -op: writes one tensor's elements beside the golden's, and the worst of them. Throws Error.
void WriteSingleOp(const PairedDumps& dumps, const CompareFlags& flags, WorkerPool& pool, Outcome& outcome);

}  // namespace opdiff::msaccucmp
