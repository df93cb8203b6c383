// An operator dump or its header; the headers of an operator's two slices; or a file of ATB's.
#include "base/format.h"
#include "formats/ascend/atb.h"
#include "formats/ascend/overflow_record.h"
#include "fuzz/target.h"
#include "read/ascend/view.h"
#include "read/source.h"

namespace opdiff::fuzz {
namespace {

std::string DumpOf(std::string_view piece) {
  const bool is_header = piece.starts_with("\n\0032.0") || piece.starts_with("ZZZZ");
  return is_header ? WithLength(piece) + Filler() : std::string(piece);
}

void ParseOne(const Path& path) {
  const ascend::Dump dump = ascend::ReadDump(path);
  for (const auto* tensors : {&dump.inputs, &dump.outputs}) {
    for (size_t i = 0; i < std::min<size_t>(tensors->size(), 8); ++i) {
      if ((*tensors)[i].problem.empty()) Attempt([&] { Sample(*ascend::LogicalView((*tensors)[i], {}).Open()); });
    }
  }
  if (!dump.outputs.empty() && dump.outputs[0].dtype_name == "undefined") ascend::ReadOverflowRecord(dump, 0);
}

void ParseSlices(const std::vector<std::string_view>& pieces) {
  for (size_t thread = 0; thread < 2; ++thread) {
    WriteScratch(Format("slices/Add.add.1.2.1700000000000000.4.0.{}.0", thread), DumpOf(pieces[thread]));
  }
  static WorkerPool pool(1);
  VisitContents(FindRuns(ScratchPath("slices")), pool, [](const Contents& contents) {
    for (size_t i = 0; i < std::min<size_t>(contents.tensors.size(), 8); ++i) Sample(*contents.tensors[i].open());
  });
}

void Parse(std::string_view input) {
  if (input.starts_with(ascend::kAtbMagic)) {
    WriteScratch("atb/round/0_first/after/outtensor0.bin", "$Version=1.0\n$End=1\n" + Filler());
    return SampleTensorFile(input);
  }
  const std::vector<std::string_view> pieces = Pieces(input);
  pieces.size() > 1 ? ParseSlices(pieces) : ParseOne(WriteScratch("operator", DumpOf(input)));
}

const bool kRegistered = Register("ascend", {.parse = Parse, .is_protobuf = true});

}  // namespace
}  // namespace opdiff::fuzz
