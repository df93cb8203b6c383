#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"
#include "base/progress.h"
#include "base/worker_pool.h"
#include "formats/text/json.h"
#include "run/run.h"

namespace opdiff {

// What a dump.json or debug.json holds, up to its first fault.
struct DumpJson {
  Run run;
  std::string task;
  bool has_data = false;
  bool saw_checksum = false;
  bool saw_file = false;
  std::optional<JsonFault> fault;
};

// A large file is parsed on all threads, with the same result.
DumpJson ReadDumpJson(const ByteSource& source, WorkerPool& pool, Progress* progress);

}  // namespace opdiff
