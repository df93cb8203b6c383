#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace opdiff {

// Many like names in one short text. Each is "K N REST": the first K characters of the one before, then the N of REST.
class NameList {
 public:
  explicit NameList(std::string& text) : text_(text) {}

  // Gives its index.
  uint32_t Add(std::string_view name);

  // Reads from the start, so it is for the few names that are shown. Empty if there is no such name.
  static std::string At(std::string_view text, uint32_t index);
  static void ForEach(std::string_view text, const std::function<void(uint32_t, const std::string&)>& visit);

 private:
  std::string& text_;
  std::string last_;
  uint32_t count_ = 0;
};

}  // namespace opdiff
