#pragma once

#include <functional>
#include <string>

#include "opdiff/error.h"

namespace opdiff {

// The message of the Error that `action` throws, or "no error".
inline std::string ErrorText(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace opdiff
