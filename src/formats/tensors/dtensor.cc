// A DTensor is saved as its local tensor, a mesh of ranks, this rank's coordinates on that mesh, and a placement for
// each axis of the mesh. The placements apply from left to right, each to the indices that those before it have left.
// Of 8 rows on a mesh of 2 x 2, (_StridedShard(0, split_factor=2), Shard(0)) leaves the rank at (0, 1) first the rows
// 0, 1, 4 and 5, and then 4 and 5. A ShardedTensor states the offsets of its local tensors.
#include "formats/tensors/dtensor.h"

#include <algorithm>

#include "base/format.h"
#include "base/limits.h"
#include "formats/tensors/pickled_arrays.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

using Kind = PickleKind;

constexpr Expansion kAllowance = {1 << 16, 4};
constexpr std::string_view kRemedy = "save its full_tensor()";

// PyTorch has moved these classes from one module to another.
std::string_view ClassOf(const PickleValue& value) {
  return value.text.starts_with("torch.distributed.") ? value.text.substr(value.text.rfind('.') + 1) : "";
}

// The arguments are a function, the class, that function's arguments and the state.
std::string_view WrapperOf(const PickleValue& call) {
  return call.Is(Kind::kCall, "torch._tensor._rebuild_from_type_v2") ? ClassOf(call.argument(1)) : "";
}

[[noreturn]] void FailUnknownForm(std::string_view what) { Fail("is saved with {}; {}", what, kRemedy); }

// A layout gives an axis of the mesh as one size, or as several that multiply.
int64_t Product(const PickleValue& sizes) {
  const std::optional<Shape> factors = sizes.kind == Kind::kInteger ? Shape{sizes.integer} : AsIntegers(sizes);
  return static_cast<int64_t>(factors ? CountElements(*factors).value_or(0) : 0);
}

// Earlier versions keep a tensor of ranks in the mesh's shape, and later ones a layout.
Shape ShapeOfMesh(const PickleValue& mesh) {
  const PickleValue& layout = mesh.Member("_layout");
  if (layout.kind != Kind::kCall) return AsIntegers(mesh.Member("mesh").argument(2)).value_or(Shape());
  const bool has_axes = layout.Member("axes").kind != Kind::kNone;
  const PickleValue& axes = layout.Member(has_axes ? "axes" : "shape");
  Shape shape;
  for (size_t i = 0; i < std::min(axes.items.size(), kMaxAxes + 1); ++i)
    shape.push_back(Product(has_axes ? axes[i].Member("shape") : axes[i]));
  return shape;
}

// Later versions keep the rank itself, and earlier ones a flat list of the mesh's ranks.
std::optional<int64_t> WriterOf(const PickleValue& mesh, const Shape& mesh_shape, const PickleValue& coordinates) {
  const PickleValue* rank = &mesh.Member("_rank");
  if (rank->kind != Kind::kInteger) {
    uint64_t place = 0;
    for (size_t i = 0; i < mesh_shape.size(); ++i)
      place = place * static_cast<uint64_t>(mesh_shape[i]) + static_cast<uint64_t>(coordinates[i].integer);
    rank = &mesh.Member("_flatten_mesh_list")[place];
  }
  return rank->kind == Kind::kInteger ? std::optional(rank->integer) : std::nullopt;
}

void RequireLeftToRight(const PickleValue& shard_order) {
  for (size_t i = 0; i < std::min(shard_order.items.size(), kMaxAxes); ++i) {
    const std::optional<Shape> mesh_axes = AsIntegers(shard_order[i].argument(1));
    if (!mesh_axes || !std::ranges::is_sorted(*mesh_axes)) FailUnknownForm("a shard_order of its own");
  }
}

// Where piece `index` of torch.chunk starts. The last pieces may be short or empty.
int64_t PieceStart(int64_t size, int64_t pieces, int64_t index) {
  return std::min(size, (size + pieces - 1) / pieces * index);
}

}  // namespace

RankShare::RankShare(DType dtype, Shape shape, std::string file, Parts parts)
    : Tensor(dtype, std::move(shape)), file_(std::move(file)), parts_(std::move(parts)) {}

const Tensor* RankShare::Whole() const {
  if (parts_.chunks.size() != 1) return nullptr;
  const Tensor& only = *parts_.chunks[0].tensor;
  return only.dtype() == dtype() && only.shape() == shape() ? &only : nullptr;
}

Access RankShare::access() const { return Whole() != nullptr ? Whole()->access() : Access::kRandom; }

void RankShare::Read(uint64_t first, size_t count, std::byte* out) const {
  if (count == 0) return;
  if (Whole() != nullptr) return Whole()->Read(first, count, out);
  if (!parts_.problem.empty()) Fail("{}: a distributed tensor {}", file_, parts_.problem);
  Fail(
      "{}: holds only one rank's share of a distributed tensor; give a folder with the files of all ranks, named as "
      "model_rank_0.pt is",
      file_);
}

ShareReader::ShareReader(const Pickle& pickle, std::function<TensorPtr(const PickleValue&)> rebuild)
    : file_(pickle.range().source->name()), rebuild_(std::move(rebuild)), allowance_(kAllowance.Of(pickle.steps())) {}

TensorPtr ShareReader::Read(const PickleValue& call) {
  const std::string_view wrapper = WrapperOf(call);
  if (wrapper != "DTensor" && wrapper != "ShardedTensor") return nullptr;
  const std::optional<DType> dtype = ParseDType(call.argument(2)[1].text);
  const std::optional<Shape> shape = AsIntegers(call.argument(2)[2]);
  if (!dtype || !shape || !CountElements(*shape)) return nullptr;
  RankShare::Parts parts;
  try {
    parts = wrapper == "DTensor" ? ReadDTensor(call.argument(3), *shape) : ReadShardedTensor(call.argument(3));
  } catch (const Error& error) {
    parts.problem = error.what();
  }
  return std::make_shared<RankShare>(*dtype, *shape, file_, std::move(parts));
}

void ShareReader::Charge(uint64_t steps) {
  if (steps > allowance_) FailUnknownForm("too many chunks");
  allowance_ -= steps;
}

TensorPtr ShareReader::ReadLocal(const PickleValue& value) {
  Charge(1);
  TensorPtr local;
  try {
    if (value.kind == Kind::kCall && WrapperOf(value).empty()) local = rebuild_(value);
  } catch (const Error& error) {
    Fail("cannot be read: {}", error.what());
  }
  if (!local) FailUnknownForm("a local tensor that is no plain tensor");
  return local;
}

RankShare::Parts ShareReader::ReadDTensor(const PickleValue& state, const Shape& shape) {
  const PickleValue& spec = MemberOfState(state, "_spec");
  const PickleValue& mesh = spec.Member("mesh");
  const PickleValue& placements = spec.Member("placements");
  const Shape mesh_shape = ShapeOfMesh(mesh);
  const uint64_t ranks = CountElements(mesh_shape).value_or(0);
  if (ranks == 0 || mesh_shape.empty() || mesh_shape.size() != placements.items.size())
    FailUnknownForm("a mesh of an unknown form");
  // The map of ranks is that of the whole job, also where the mesh is a part of a larger one.
  const PickleValue& rank_map = mesh.Member("_rank_map");
  RankShare::Parts parts{.ranks = std::max<uint64_t>(ranks, Product(rank_map.argument(2)))};
  const PickleValue& coordinates = mesh.Member("_coordinate_on_dim");
  if (coordinates.kind == Kind::kNone) return parts;  // This rank is not on the mesh.
  parts.writer = WriterOf(mesh, mesh_shape, coordinates);
  RequireLeftToRight(spec.Member("shard_order"));

  std::vector<Indices> held;
  for (const int64_t size : shape) held.push_back({{0, size}});
  for (size_t i = 0; i < mesh_shape.size(); ++i) {
    const std::string_view kind = ClassOf(placements[i]);
    if (kind == "Replicate") continue;
    if (kind != "Shard" && kind != "_StridedShard") FailUnknownForm("the placement " + Excerpt(placements[i].text));
    const PickleValue& dim = placements[i].Member("dim");
    const auto axis = static_cast<size_t>(dim.integer < 0 ? dim.integer + std::ssize(shape) : dim.integer);
    const int64_t splits = kind == "Shard" ? 1 : placements[i].Member("split_factor").integer;
    const int64_t rank = coordinates[i].kind == Kind::kInteger ? coordinates[i].integer : -1;
    if (dim.kind != Kind::kInteger || axis >= shape.size() || splits < 1 || rank < 0 || rank >= mesh_shape[i])
      FailUnknownForm("a placement that does not fit its shape or its mesh");
    held[axis] = Select(held[axis], splits, mesh_shape[i], rank);
  }
  parts.chunks = Place(ReadLocal(MemberOfState(state, "_local_tensor")), held);
  return parts;
}

// Cuts the indices into `splits` pieces, and each of those into `ranks`, of which it keeps the rank's.
ShareReader::Indices ShareReader::Select(const Indices& indices, int64_t splits, int64_t ranks, int64_t rank) {
  Charge(CheckedMulAdd(static_cast<uint64_t>(splits), indices.size() + 1, 0).value_or(UINT64_MAX));
  int64_t size = 0;
  for (const Stretch& stretch : indices) size += stretch.size;
  Indices kept;
  for (int64_t split = 0; split < splits; ++split) {
    const int64_t base = PieceStart(size, splits, split);
    const int64_t length = PieceStart(size, splits, split + 1) - base;
    int64_t from = base + PieceStart(length, ranks, rank);
    int64_t to = base + PieceStart(length, ranks, rank + 1);
    for (const Stretch& stretch : indices) {
      const int64_t first = std::max<int64_t>(from, 0);
      const int64_t end = std::min(to, stretch.size);
      if (first < end) kept.push_back({stretch.start + first, end - first});
      from -= stretch.size;
      to -= stretch.size;
    }
  }
  return kept;
}

// The local tensor has the stretches of each axis side by side.
std::vector<Chunk> ShareReader::Place(const TensorPtr& local, const std::vector<Indices>& held) {
  Shape expected(held.size());
  for (size_t axis = 0; axis < held.size(); ++axis) {
    for (const Stretch& stretch : held[axis]) expected[axis] += stretch.size;
  }
  if (local->elements() == 0 && CountElements(expected) == 0) return {};
  if (local->shape() != expected) {
    FailUnknownForm(Format("a local tensor of shape {}, where its placements give {}", ShapeText(local->shape()),
                           ShapeText(expected)));
  }
  std::vector<Chunk> chunks = {{Shape(held.size()), local}};
  for (size_t axis = 0; axis < held.size(); ++axis) {
    Charge(chunks.size() * held[axis].size());
    std::vector<Chunk> cut;
    for (const Chunk& chunk : chunks) {
      int64_t at = 0;
      for (const Stretch& stretch : held[axis]) {
        cut.push_back({chunk.offsets, Sliced(chunk.tensor, axis, at, stretch.size)});
        cut.back().offsets[axis] = stretch.start;
        at += stretch.size;
      }
    }
    chunks = std::move(cut);
  }
  return chunks;
}

// The state starts with the local shards, the metadata of the whole, and facts about the process group.
RankShare::Parts ShareReader::ReadShardedTensor(const PickleValue& state) {
  if (state[0].kind != Kind::kList) FailUnknownForm("shards of an unknown form");
  RankShare::Parts parts{.ranks = static_cast<uint64_t>(Product(state[2].Member("global_world_size")))};
  for (const PickleValue* shard : state[0].items) {
    std::optional<Shape> offsets = AsIntegers(shard->Member("metadata").Member("shard_offsets"));
    if (!offsets) FailUnknownForm("shards of an unknown form");
    parts.chunks.push_back({std::move(*offsets), ReadLocal(shard->Member("tensor"))});
  }
  return parts;
}

const PickleValue& LocalTensorOf(const PickleValue& call) {
  const PickleValue& local = MemberOfState(call.argument(3), "_local_tensor");
  return WrapperOf(call) == "DTensor" && local.kind == Kind::kCall ? local : call;
}

}  // namespace opdiff
