#pragma once

#include <fstream>
#include <string>
#include <string_view>

#include "base/temporaries.h"

namespace opdiff {

// A folder that lasts as long as one test.
class TempFolder : public ScratchFolder {
 public:
  Path Write(const Path& name, std::string_view bytes) const {
    Path file = path() / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
  }
};

}  // namespace opdiff
