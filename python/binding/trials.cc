// What the package needs to run a golden in lockstep, and to check kernels. A number that names nothing is None.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "base/format.h"
#include "binding/values.h"
#include "diagnose/trial.h"
#include "read/source.h"

namespace opdiff::python {
namespace {

using Index = std::optional<uint32_t>;

Index Known(uint32_t index) { return index == kNoIndex ? std::nullopt : Index(index); }

// A name in a dump need not be UTF-8.
nb::object Text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

nb::object ToPython(const Scalar& scalar) {
  switch (scalar.type()) {
    case Scalar::Type::kNone:
      return nb::none();
    case Scalar::Type::kBool:
      return nb::bool_(scalar.integer() != 0);
    case Scalar::Type::kInteger:
      return nb::int_(scalar.integer());
    case Scalar::Type::kFloat:
      return nb::float_(*scalar.Number());
    default:
      return Text(scalar.text());
  }
}

// The members are those of `Slot` in the package.
nb::tuple Describe(const Lockstep& lockstep, const Value& value) {
  const Course& course = lockstep.course();
  const Value* gradient = course.GradientOf(value);
  return nb::make_tuple(value.id, static_cast<int>(value.role), Text(value.slot), Text(value.signature->type),
                        value.IsTensor() ? Text(value.DTypeName()) : nb::none(), value.shape(), value.requires_grad,
                        ToPython(value.scalar), course.ContentOf(value.id),
                        gradient != nullptr ? Describe(lockstep, *gradient) : nb::none());
}

nb::list ValuesOf(const Lockstep& lockstep, uint32_t op) {
  nb::list values;
  for (const Value& value : lockstep.target().ops.at(op).values) values.append(Describe(lockstep, value));
  return values;
}

nb::list IntegersOf(const Lockstep& lockstep, uint32_t module) {
  nb::list values;
  for (const Value* value : lockstep.course().IntegersOf(module)) values.append(Describe(lockstep, *value));
  return values;
}

nb::list EntriesOf(const Lockstep& lockstep) {
  nb::list entries;
  const Run& run = lockstep.target();
  for (const Entry& entry : lockstep.course().entries()) {
    const auto generators = run.generators.find(entry.first);
    entries.append(nb::make_tuple(Known(entry.op), entry.first, entry.last, entry.gradients_end != kNoIndex,
                                  generators == run.generators.end() ? nb::none() : Text(generators->second)));
  }
  return entries;
}

// The path and class of each module's forward record.
nb::dict ModulesOf(const Lockstep& lockstep) {
  nb::dict ops;
  for (const Operator& op : lockstep.target().ops) {
    if (op.phase == Phase::kForward && op.kind == OpKind::kModule)
      ops[nb::int_(&op - lockstep.target().ops.data())] = nb::make_tuple(Text(op.path), Text(op.type));
  }
  return ops;
}

void ReadInto(const Lockstep& lockstep, uint32_t id, uintptr_t address, size_t size_bytes) {
  const Value& value = lockstep.course().ValueOf(id);
  const TensorPtr tensor = lockstep.target().open(value);
  if (tensor->dtype() != value.dtype() || tensor->elements() * SizeOf(tensor->dtype()) != size_bytes) {
    Fail("{}: the file of {} holds {} {}, which its record does not say; dump it again", lockstep.target().origin,
         lockstep.target().NameOf(value), Name(tensor->dtype()), ShapeText(tensor->shape()));
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python gives a number.
  tensor->Read(0, tensor->elements(), reinterpret_cast<std::byte*>(address));
}

void MeetScalar(Lockstep& lockstep, uint32_t id,
                const std::optional<std::variant<bool, int64_t, double, std::string>>& given) {
  const auto make = [](const auto& value) {
    using Type = std::decay_t<decltype(value)>;
    if constexpr (std::is_same_v<Type, bool>) {
      return Scalar::Bool(value);
    } else if constexpr (std::is_same_v<Type, int64_t>) {
      return Scalar::Integer(value);
    } else if constexpr (std::is_same_v<Type, double>) {
      return Scalar::Float(value);
    } else {
      return Scalar::Text(value);
    }
  };
  lockstep.MeetScalar(id, given ? std::visit(make, *given) : Scalar());
}

std::map<std::string, std::string> TargetPaths(const Lockstep& lockstep, const nb::bytes& recording) {
  const Source source = FindRuns(ToText(recording));
  WorkerPool pool(1);
  return lockstep.TargetPaths(source.reader->Read(source.runs.front(), {}, pool, nullptr));
}

void DefineLockstep(nb::module_& module) {
  nb::enum_<PassKind>(module, "PassKind")
      .value("FREE", PassKind::kFree)
      .value("MODULES", PassKind::kModules)
      .value("CALLS", PassKind::kCalls)
      .value("COSTS", PassKind::kCosts);
  nb::enum_<Match>(module, "Match")
      .value("IDENTICAL", Match::kIdentical)
      .value("CLOSE", Match::kClose)
      .value("FAR", Match::kFar)
      .value("OTHER_FORM", Match::kOtherForm);
  nb::class_<Pass>(module, "Pass")
      .def_ro("kind", &Pass::kind)
      .def_ro("draws", &Pass::draws)
      .def_ro("probe", &Pass::probe)
      .def_ro("backward", &Pass::backward);
  nb::class_<Lockstep>(module, "Lockstep")
      .def_prop_ro("origin", [](const Lockstep& self) { return Text(self.target().origin); })
      .def_prop_ro("rank", [](const Lockstep& self) { return self.id().rank; })
      .def_prop_ro("precision", [](const Lockstep& self) { return Name(self.precision().value_or(DType::kFloat32)); })
      .def_prop_ro("mixed", &Lockstep::mixed)
      .def("entries", EntriesOf)
      .def("modules", ModulesOf)
      .def("integers_of", IntegersOf)
      .def("has_gradients",
           [](const Lockstep& self, size_t entry) { return self.course().entries().at(entry).has_gradients; })
      .def_prop_ro("has_fused_attention",
                   [](const Lockstep& self) {
                     return std::ranges::any_of(self.target().ops, [](const Operator& op) {
                       return op.kind == OpKind::kCall && op.Has(Trait::kAttention);
                     });
                   })
      .def("follows_calls", &Lockstep::FollowsCalls)
      .def_prop_ro("is_eager", [](const Lockstep& self) { return self.course().IsEager(); })
      .def("values_of", ValuesOf)
      .def("read", ReadInto, nb::call_guard<nb::gil_scoped_release>())
      .def("target_paths", TargetPaths)
      .def("next_pass", &Lockstep::NextPass)
      .def("abort", &Lockstep::Abort)
      .def("begin", &Lockstep::Begin)
      .def("enter", [](Lockstep& self, std::string_view path, std::string_view target_path,
                       std::string_view type) { return Known(self.Enter(path, target_path, type)); })
      .def("call", [](Lockstep& self, std::string_view type) { return Known(self.Call(type)); })
      .def("leave", &Lockstep::Leave)
      .def("abandon", &Lockstep::Abandon)
      .def("note_tipped", &Lockstep::NoteTipped)
      .def("add_other_cost", &Lockstep::AddOtherCost)
      .def("note_maker", &Lockstep::NoteMaker)
      .def("note_unknown_gradient", &Lockstep::NoteUnknownGradient)
      .def("note_beams", &Lockstep::NoteBeams)
      .def_prop_ro("is_trained", &Lockstep::IsTrained)
      .def("in_doubt", &Lockstep::InDoubt)
      .def("wants", &Lockstep::Wants)
      .def(
          "meet",
          [](Lockstep& self, uint32_t id, const Memory& memory, bool lasting, Index earlier) {
            Offer offer = OfferOf(memory);
            offer.lasting = lasting;
            return earlier ? self.MeetAgain(id, *earlier, offer) : self.Meet(id, offer);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("meet_scalar", MeetScalar, nb::arg(), nb::arg().none())
      .def("pass_over", [](Lockstep& self, uint32_t id) { self.MeetScalar(id, self.course().ValueOf(id).scalar); })
      .def("meet_lone", [](Lockstep& self, uint32_t op, bool is_gradient, std::string_view slot,
                           const Memory& memory) { self.MeetLone(op, is_gradient, slot, OfferOf(memory)); })
      .def("weight_gradients_of", [](const Lockstep& self, uint32_t op) { return Known(self.WeightGradientsOf(op)); })
      .def("add_cost", &Lockstep::AddCost);
}

nb::dict ToPython(const Deviation& deviation) {
  nb::dict members;
  members["whole"] = deviation.whole;
  members["typical_row"] = deviation.typical_row;
  members["worst_row"] = deviation.worst_row;
  return members;
}

// The members of a trial in a recording, and how many times its limit it is off.
nb::object Stored(const KernelResult& result, double terms) {
  const std::optional<KernelTrial> found = result.Describe(terms);
  if (!found) return nb::none();
  nb::dict members;
  members["floor"] = found->trial.floor;
  members["error"] = ToPython(found->trial.error);
  members["noise"] = ToPython(found->trial.noise);
  members["sums_narrowly"] = found->sums_narrowly;
  members["pattern"] = found->pattern;
  members["particulars"] = found->particulars;
  const Replay replay = ReplayOf(found->trial, Reference::kWideKernel);
  return nb::make_tuple(members, std::fmax(replay.error / replay.limit, replay.worst / replay.worst_limit));
}

}  // namespace

void DefineTrials(nb::module_& module) {
  nb::set dtypes;
  for (size_t dtype = 0; dtype < kDTypeCount; ++dtype) dtypes.add(Name(static_cast<DType>(dtype)));
  module.attr("dtypes") = dtypes;
  DefineLockstep(module);
  // PyTorch's own threads are busy with the model meanwhile, so one thread measures.
  nb::class_<KernelResult>(module, "KernelResult")
      .def("__init__",
           [](KernelResult* self, const Memory& result, const Memory& reference, double roundoff) {
             WorkerPool pool(1);
             new (self) KernelResult(OfferOf(result).tensor, OfferOf(reference).tensor, roundoff, pool);
           })
      .def("wants_probe",
           [](const KernelResult& self, int probes_so_far) { return WantsProbe(self.trial(), probes_so_far); })
      .def("add_probe",
           [](KernelResult& self, const Memory& moved) {
             WorkerPool pool(1);
             self.AddProbe(*OfferOf(moved).tensor, pool);
           })
      .def("stored", Stored);
}

}  // namespace opdiff::python
