// A folder of either of SGLang's dumpers. Each piece is a file: its name, a line end, and its bytes.
#include "base/text.h"
#include "fuzz/target.h"
#include "opdiff/error.h"
#include "read/sglang/reader.h"

namespace opdiff::fuzz {
namespace {

void Use(const Run& run) {
  for (const Operator& op : run.ops) {
    if (op.parent != kNoIndex) static_cast<void>(run.ops.at(op.parent));
    for (const Value& value : op.values) {
      std::string text = run.NameOf(value);
      value.scalar.AppendTo(text);
      if (!value.file.empty() && value.id < 32) Attempt([&] { Sample(*run.open(value)); });
    }
  }
}

void Parse(std::string_view input) {
  constexpr size_t kLongestName = 200;
  const bool of_passes = input.starts_with("Pass");
  const Path folder = of_passes ? "sglang/TP0_PP0_Rank0_pid1" : "sglang";
  std::filesystem::remove_all(ScratchPath("sglang"));
  for (const std::string_view piece : Pieces(input)) {
    const std::string_view name = piece.substr(0, std::min(piece.find('\n'), kLongestName));
    if (!name.empty())
      WriteScratch(folder / AsFileName(std::string(name)), piece.substr(std::min(name.size() + 1, piece.size())));
  }
  const auto source = (of_passes ? sglang::PassReader() : sglang::DumperReader())->Recognise(ScratchPath("sglang"));
  if (!source) throw Error("no dump");
  static WorkerPool pool(1);
  for (const RunPlace& place : std::span(source->runs).first(std::min<size_t>(source->runs.size(), 4)))
    Use(source->reader->Read(place, {}, pool, nullptr));
}

const bool kRegistered = Register("sglang", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
