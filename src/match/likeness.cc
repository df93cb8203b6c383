#include "match/likeness.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "run/operators.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

uint32_t Mix(uint32_t hash, uint64_t item) {
  return static_cast<uint32_t>(((hash + item + 1) * 0x9e3779b97f4a7c15U) >> 32);
}
uint32_t Hash(std::string_view text) { return static_cast<uint32_t>(std::hash<std::string_view>()(text)); }

// Only the count of elements is hashed, so that [batch, tokens, width] fits [batch * tokens, width].
uint32_t SizeHash(const Value* value) { return value == nullptr ? 0 : Mix(0, value->elements()); }

// MindSpore's operators are here of one kind with PyTorch's. PlainType keeps them apart, as their arguments differ.
std::string_view KindOf(const Operator& op) {
  const std::string_view type = op.traits->type;
  if (op.path == "Primitive") return type.substr(type.rfind('.') + 1);  // As in Primitive.norm.RmsNorm.
  return type == "flashattentionscore" ? "fusionattention" : type;
}

Features FeaturesOf(const Operator& op) {
  const Value* output = FirstTensor(op, Role::kOutput);
  const Value* input = FirstTensor(op, Role::kInput);
  const Value* operand = nullptr;
  uint32_t parameter_shapes = 0;
  for (const Value& value : op.values) {
    if (!value.IsTensor() || value.role == Role::kOutput || &value == input) continue;
    if (value.role == Role::kParameter) parameter_shapes += SizeHash(&value);
    if (operand == nullptr || value.elements() > operand->elements()) operand = &value;
  }
  return {.type = Mix(Hash(KindOf(op)), static_cast<uint64_t>(op.kind)),
          .path = Hash(op.path),
          .output_shape = SizeHash(output),
          .input_shape = SizeHash(input),
          .parameter_shapes = parameter_shapes,
          .name = Hash(op.name),
          .is_module = op.kind == OpKind::kModule,
          .takes_indices = input != nullptr && HoldsIntegers(*input),
          .output = FingerprintOf(output),
          .input = FingerprintOf(input),
          .operand = FingerprintOf(operand)};
}

// 0 for unrelated values, and 1 more for each factor of 4 by which they are closer.
float Closeness(float distance) {
  constexpr float kExponentUnit = 1 << 23;
  const float log2 = static_cast<float>(std::bit_cast<int32_t>(distance + 1e-4F)) / kExponentUnit - 127;
  return std::max(0.0F, -log2 / 2);
}

}  // namespace

Fingerprint FingerprintOf(const Value* value) {
  Fingerprint print{};
  print.numbers.fill(std::numeric_limits<float>::quiet_NaN());
  if (value == nullptr || value->elements() == 0) return print;
  // A mask's depth depends on the dtype, and says nothing of the operator.
  const bool masked = value->statistics[kMin].Number().value_or(0) <= kPossiblyMask;
  for (size_t i = 0; i < (masked ? 1 : kStatisticCount); ++i) {
    const std::optional<double> number = value->statistics[i].Number();
    if (!number || !(std::abs(*number) < 1e37)) continue;
    print.numbers[i] =
        static_cast<float>(i == kNorm ? *number / std::sqrt(static_cast<double>(value->elements())) : *number);
  }
  return print;
}

float Fingerprint::DistanceTo(const Fingerprint& other) const {
  // fmax passes over what is unknown.
  float extent = 0;
  float extremes = 0;
  for (const Statistic i : {kMax, kMin}) {
    extent = std::fmax(extent, std::abs(numbers[i]) + std::abs(other.numbers[i]));
    extremes = std::fmax(extremes, std::abs(numbers[i] - other.numbers[i]));
  }
  const float moments =
      std::fmax(std::abs(numbers[kMean] - other.numbers[kMean]), std::abs(numbers[kNorm] - other.numbers[kNorm]));
  const float distance = std::fmax(extremes / extent, moments / (numbers[kNorm] + other.numbers[kNorm]));
  return distance > 0 ? std::min(2 * distance, 1.0F) : 0;
}

std::vector<Features> FeaturesOf(const Run& run) {
  std::vector<Features> features;
  features.reserve(run.ops.size());
  for (const Operator& op : run.ops) features.push_back(FeaturesOf(op));
  return features;
}

float Likeness(const Features& target, const Features& golden) {
  const bool same_type = target.type == golden.type;
  if (target.is_module != golden.is_module || (!same_type && !target.is_module)) return 0;
  const bool same_output = target.output_shape == golden.output_shape;
  const bool same_input = target.input_shape == golden.input_shape;
  const bool same_path = target.is_module && target.path == golden.path;
  const bool same_name = target.name == golden.name;
  const bool same_parameters = target.parameter_shapes == golden.parameter_shapes;
  if (!same_output && !same_name && !(same_type && (same_path || (same_input && same_parameters)))) return 0;
  const float output_distance = same_output ? target.output.DistanceTo(golden.output) : 1;
  // A module may have another class and another path, but then something else must speak for it.
  if (!same_type && !same_path &&
      !(same_input && same_parameters && (target.parameter_shapes != 0 || output_distance < 0.1F))) {
    return 0;
  }
  const auto points = [](bool same, float worth) { return same ? worth : 0; };
  return points(same_type, 1) + points(same_path, 1) + points(same_output, 1) + points(same_input, 0.5F) +
         points(same_parameters, 0.5F) + points(same_name, 0.1F) + Closeness(output_distance) / 2 +
         points(same_input, Closeness(target.input.DistanceTo(golden.input)) / 2) +
         Closeness(target.operand.DistanceTo(golden.operand)) / 2;
}

bool Evident(const Features& target, const Features& golden) {
  constexpr float kClose = 0.02F;
  return target.SameForm(golden) && target.output.DistanceTo(golden.output) < kClose &&
         target.input.DistanceTo(golden.input) < kClose && target.operand.DistanceTo(golden.operand) < kClose;
}

}  // namespace opdiff
