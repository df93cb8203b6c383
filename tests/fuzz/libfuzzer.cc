// What libFuzzer calls, in a program that is linked with one target.
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <protozero/buffer_string.hpp>
#include <protozero/pbf_reader.hpp>
#include <random>

#include "fuzz/target.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace opdiff::fuzz {
namespace {

const Target& TheTarget() { return Targets().begin()->second; }

struct Field {
  std::string_view whole;
  uint32_t key = 0;
  std::string_view content;  // If it is delimited.
};

// Empty unless it is a sound message.
std::vector<Field> FieldsOf(std::string_view bytes) {
  std::vector<Field> fields;
  try {
    const char* start = bytes.data();
    for (protozero::pbf_reader message(bytes.data(), bytes.size()); message.next(); start = message.data().data()) {
      Field& field = fields.emplace_back(Field{.key = message.tag_and_type()});
      if (message.wire_type() == protozero::pbf_wire_type::length_delimited) {
        const protozero::data_view content = message.get_view();
        field.content = {content.data(), content.size()};
      } else {
        message.skip();
      }
      field.whole = {start, message.data().data()};
    }
  } catch (const protozero::exception&) {
    fields.clear();
  }
  return fields;
}

std::string MutatedBytes(std::string bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 32);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

// Changes one field at any depth, and mends the lengths around it, which a change of bytes alone would break.
std::string MutatedMessage(std::string_view bytes, std::minstd_rand& random) {
  const std::vector<Field> fields = FieldsOf(bytes);
  if (fields.empty() || random() % 16 == 0) return MutatedBytes(std::string(bytes));
  const Field& field = fields[random() % fields.size()];
  const auto type = static_cast<protozero::pbf_wire_type>(field.key & 7);
  const auto choice = random() % 16;
  std::string changed;
  if (choice == 0) {
    changed.append(field.whole).append(fields[random() % fields.size()].whole);
  } else if (choice > 1 && type == protozero::pbf_wire_type::length_delimited) {
    const std::string content = MutatedMessage(field.content, random);
    protozero::add_varint_to_buffer(&changed, field.key);
    protozero::add_varint_to_buffer(&changed, content.size());
    changed += content;
  } else if (choice > 1) {
    protozero::add_varint_to_buffer(&changed, field.key & ~7U);
    protozero::add_varint_to_buffer(&changed, choice < 12 ? random() % 48 : (1ULL << random() % 64) - random() % 3);
  }
  return std::string(bytes).replace(field.whole.data() - bytes.data(), field.whole.size(), changed);
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  if (!TheTarget().is_protobuf || random() % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::vector<std::string_view> pieces = Pieces(input);
  const std::string_view piece = pieces[random() % pieces.size()];
  return std::string(input)
      .replace(piece.data() - input.data(), piece.size(), MutatedMessage(piece, random))
      .copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // libFuzzer's own limit is on the clock's time, which says little on a shared machine.
  static const char* const kSeconds = std::getenv("OPDIFF_FUZZ_SECONDS");  // NOLINT(concurrency-mt-unsafe)
  static size_t runs = 0;
  if (kSeconds != nullptr && ++runs % 64 == 0 && std::clock() / CLOCKS_PER_SEC >= std::strtol(kSeconds, nullptr, 10)) {
    static_cast<void>(std::raise(SIGUSR1));  // Asks libFuzzer to end.
  }
  Feed(TheTarget(), {reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace opdiff::fuzz
