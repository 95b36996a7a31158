// Finds, once, what runs each Call of a host program.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "torch/values.h"

namespace ferrule::bridge {

/// Replaces an op's operands, which are all that the stack holds, with its results.
using Operation = std::function<void(Stack&)>;

// The calls that have no schema. Packages store them, so their forms are fixed.
//
//   call                     operands             literal
//   ferrule::attribute       () or (first value)  [path, first value] or [path]
//   ferrule::set_attribute   (value)              [path]
//   prim::CreateObject       ()                   [class, name of each slot...]
//   prim::GetAttr            (object)             [name, slot]
//   prim::SetAttr            (object, value)      [name, slot]
//   prim::isinstance         (value)              [annotation...]
//
// The first two are for the attributes of the module that its methods assign or mutate.
inline constexpr std::string_view kAttribute = "ferrule::attribute";
inline constexpr std::string_view kSetAttribute = "ferrule::set_attribute";

/// Those attributes by path, for a program that runs without its module.
using StoredAttributes = std::map<std::string, std::optional<IValue>>;

/// Looks in TorchScript's registry, which holds the dispatcher's operators too, and among Python's functions
/// on numbers. Throws NotFound for an unknown operator, and InvalidArgument where the call does not fit it.
Operation resolve(const aten::Region& region, const aten::Op& call, StoredAttributes& attributes);

/// For MakeList, MakeTuple and MakeDict.
Operation container_maker(c10::TypePtr type);

/// For the operators of aten/compositions.h; otherwise null.
Operation find_composed(const aten::Op& call);

/// For "_operator.mul", "math.ceil", "torch.sym_max" and their kin; otherwise null.
Operation find_python_function(std::string_view name, size_t operand_count);

}  // namespace ferrule::bridge
