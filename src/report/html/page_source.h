#pragma once

#include <string>

namespace opdiff::html {

// The files of report/page/ as one document, parted where the data goes.
struct PageSource {
  std::string before_data;
  std::string after_data;
};

PageSource AssemblePage();

}  // namespace opdiff::html
