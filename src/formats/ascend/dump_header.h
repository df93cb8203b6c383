// These read the variants of a dump's header. They fill in what a header says, and dump.cc checks it.

#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "formats/ascend/dump.h"

namespace opdiff::ascend {

inline constexpr uint32_t kNanoMagic = 0x5A5A5A5A;

// These three throw Error if the header is damaged. Only the last knows where the payloads lie.
void ReadProtobufHeader(const ByteSource& file, std::string_view header, Dump& dump);
void ReadNanoHeader(const ByteSource& file, std::string_view header, Dump& dump);
// A bare message with the payloads inside it, which are skipped.
void ReadVersion1(const std::shared_ptr<const ByteSource>& file, Dump& dump);

// Sets the dtype and its name from the number in a protobuf header.
void SetDType(DumpTensor& tensor, int64_t number);
// Sets them from AscendCL's number, which nano headers and ATB's files use.
void SetAclDType(DumpTensor& tensor, int64_t number);
// The low byte of `format` is the layout. The next two hold the groups, unless the dumper moved them to a field.
void SetLayout(DumpTensor& tensor, uint64_t format);

// Refuses a header that lists more than any operator has, because each item costs far more memory than header.
void CheckItemCount(const ByteSource& file, size_t count);

}  // namespace opdiff::ascend
