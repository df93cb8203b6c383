#pragma once

#include <cstdint>
#include <protozero/types.hpp>

// A protobuf field's number together with its wire type, as pbf_reader::tag_and_type gives them.
namespace opdiff::ascend {

constexpr uint32_t Varint(uint32_t field) { return protozero::tag_and_type(field, protozero::pbf_wire_type::varint); }
constexpr uint32_t Nested(uint32_t field) {
  return protozero::tag_and_type(field, protozero::pbf_wire_type::length_delimited);
}

}  // namespace opdiff::ascend
