// What Polygraphy saves of outputs or inputs.
#include "formats/polygraphy/saved.h"
#include "fuzz/target.h"

namespace opdiff::fuzz {
namespace {

void Parse(std::string_view input) {
  const auto source = std::make_shared<MemorySource>("saved.json", std::string(input));
  for (const polygraphy::Iteration& runners : polygraphy::ReadSaved(source)) {
    for (const polygraphy::Runner& runner : runners) {
      for (const NamedTensor& array : runner.arrays) Attempt([&] { Sample(*array.tensor); });
    }
  }
}

const bool kRegistered = Register("polygraphy", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
