#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "formats/tensors/tensor_file.h"

// A target feeds any bytes to a parser, and uses what it gets. libFuzzer runs one; fuzz_test replays inputs/NAME/ of
// all.
namespace opdiff::fuzz {

struct Target {
  // It may throw Error, and nothing else.
  void (*parse)(std::string_view input) = nullptr;
  bool is_protobuf = false;  // Its inputs are worth mutating field by field.
};

std::map<std::string, Target>& Targets();
// For the initializer of a constant.
bool Register(std::string name, Target target);

// Whether the input was taken, rather than refused. Aborts if it takes over kMostSeconds of CPU time.
bool Feed(const Target& target, std::string_view input);

// One input stands for several files, or for parts of one, with this between them.
inline constexpr std::string_view kSeparator = "\n--8<--\n";
// At least one.
std::vector<std::string_view> Pieces(std::string_view input);

// A place in a folder that lasts as long as the process.
Path ScratchPath(const Path& name);
Path WriteScratch(const Path& name, std::string_view bytes);

// Bytes that stand in for elements, where an input has only a header.
const std::string& Filler();
// After its length, as 64 bits.
std::string WithLength(std::string_view header);

// Runs one of several steps, so that a refusal does not hide the others.
void Attempt(const std::function<void()>& step);

// Reads a few blocks. Aborts if an element depends on the block in which it is read.
void Sample(const Tensor& tensor);
void Sample(const TensorFile& file);
void SampleTensorFile(std::string_view bytes);

}  // namespace opdiff::fuzz
