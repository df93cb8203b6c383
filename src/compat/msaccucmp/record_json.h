#pragma once

#include <string>

#include "formats/ascend/overflow_record.h"

namespace opdiff::msaccucmp {

std::string RecordJson(const ascend::OverflowRecord& record);

}  // namespace opdiff::msaccucmp
