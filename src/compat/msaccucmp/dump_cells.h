#pragma once

#include <string>

#include "compat/msaccucmp/dump_rows.h"

// How msaccucmp spells what it says of a dumped tensor.
namespace opdiff::msaccucmp {

// "(2, 6)" and "[2,6]".
std::string TupleText(const Shape& shape);
std::string ShapeCell(const Shape& shape);

// With a graph, it is the type after decoding.
std::string DataTypeCell(const ascend::DumpTensor& tensor, bool with_graph);

// The shape in which msaccucmp would have compared the row's tensor. The elements are the same in any case.
Shape ComparedShape(const PairedDumps& dumps, const RowPlan& row);

// Device against device, without a graph: the reason if the two tensors are stored in shapes that do not agree.
std::string ShapeMismatch(const PairedDumps& dumps, const RowPlan& row);

// Why the row's tensor cannot be measured; empty if it can.
std::string ReasonNotToMeasure(const PairedDumps& dumps, const RowPlan& row);

}  // namespace opdiff::msaccucmp
