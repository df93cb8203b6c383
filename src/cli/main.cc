#include <string>
#include <vector>

#include "base/format.h"
#include "cli/commands.h"
#include "cli/start_up.h"
#include "cli/terminal.h"

int main(int argc, char** argv) {
  try {
    opdiff::StartUp();
    std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    // A link with one of these names stands in for that tool.
    const std::string name = argc > 0 ? opdiff::Path(argv[0]).filename() : "";
    if (name == "msprobe") words.insert(words.begin(), name);
    if (name == "msaccucmp" || name == "msaccucmp.py") words.insert(words.begin(), "msaccucmp");
    return opdiff::ReportingFailure(opdiff::kExitTrouble, [&] { return opdiff::RunOpdiff(words); });
  } catch (const std::exception& error) {
    opdiff::PrintError(opdiff::Format("internal error: {}; please report it", error.what()));
  }
  return opdiff::kExitTrouble;
}
