#pragma once

#include <ctime>
#include <string>

namespace opdiff::msprobe {

// Local time, as the names of msprobe's files have it.
inline std::string Timestamp(std::time_t time) {
  std::tm local{};
  localtime_r(&time, &local);
  char text[32];
  return {text, std::strftime(text, sizeof(text), "%Y%m%d%H%M%S", &local)};
}

}  // namespace opdiff::msprobe
