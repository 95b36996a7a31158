// The table of converters. Each file in operators/ holds the rows for one family.
#pragma once

#include <span>

#include "aten/convert/dtypes.h"
#include "aten/convert/layout.h"

namespace ferrule::aten::converters {

/// What is done for a converter, before and after it runs. "The type" is the common type of the arguments
/// marked for promotion, or else that of the first tensor.
enum Trait : uint16_t {
  /// See OperatorInfo.
  kView = 1 << 0,
  kFree = 1 << 1,
  kHeavy = 1 << 2,
  /// Without this, complex tensors are declined.
  kComplex = 1 << 3,
  /// The type must not be bool; must be bool or an integer.
  kNumeric = 1 << 4,
  kIntegral = 1 << 5,
  /// Float tensors must all have the type. Half and bfloat16 arrive as float32, and results are rounded back.
  kWiden = 1 << 6,
  /// The type must be a float type.
  kFloat = 1 << 7 | kWiden,
  /// A bool or integer type becomes float32.
  kToFloat = 1 << 8 | kWiden,
  /// The result is laid out as TensorIterator would, from the tensor arguments.
  kPointwise = 1 << 9,
  /// Results have their channels last where the first tensor suggests it.
  kImage = 1 << 10,
  /// Numbers among its arguments may derive from the elements of tensors. Also true of what is pointwise.
  kRunTimeNumbers = 1 << 11,
  /// It only moves or converts elements, which may be floats of 8 bits. Also true of views.
  kFloat8 = 1 << 12,
};

struct Row;

/// A call of an operator, with its defaults filled in.
struct Call {
  ArrayScope& scope;
  std::vector<std::string_view> names;
  Items arguments;
  std::optional<ElementType> known_type;
  const Row* row = nullptr;

  /// None where this overload has no such argument.
  const Item& operator[](std::string_view name) const;
  const Item& operator[](int position) const;
  /// The first argument.
  Array self() const { return (*this)[0].tensor(); }
  Array tensor(std::string_view name) const { return (*this)[name].tensor(); }
  /// A Scalar argument, in the compute type.
  Array scalar(std::string_view name) const { return (*this)[name].scalar(scope, compute_type(type())); }
  /// A `dim` argument of the first.
  int64_t axis(std::string_view name = "dim") const;
  /// See Trait.
  ElementType type() const;
};

/// Several results are returned as a list.
using Converter = Item (*)(const Call&);

/// A converter should reject unsupported constant arguments before it looks at a tensor, so that
/// `why_unsupported` can tell even where shapes are unknown.
struct Row {
  /// Separated by spaces, without "aten::".
  std::string_view names;
  /// The arguments as the schema has them: "name", "name=default", or "name?" for a default of None. A '$' in
  /// front marks one for promotion: it arrives as a tensor, rounded to the common type. "OPTIONS" stands for
  /// dtype, layout, device and pin_memory. "..." takes any arguments, by position.
  std::string_view signature;
  unsigned traits;
  Converter convert;
};

using ConverterRows = std::span<const Row>;

ConverterRows activation_rows();
ConverterRows attention_rows();
ConverterRows convolution_rows();
ConverterRows creation_rows();
ConverterRows fourier_rows();
ConverterRows indexing_rows();
ConverterRows loss_rows();
ConverterRows metadata_rows();
ConverterRows movement_rows();
ConverterRows normalisation_rows();
ConverterRows number_rows();
ConverterRows pointwise_rows();
ConverterRows pooling_rows();
ConverterRows product_rows();
ConverterRows quantised_rows();
ConverterRows recurrent_rows();
ConverterRows reduction_rows();
ConverterRows resampling_rows();
ConverterRows view_rows();

/// Declines a tensor of a type that the row does not take.
void require_element(const Row& row, ElementType element);
/// Null where there is none. An in-place operator has the row of its functional form.
const Row* find_row(std::string_view name);
/// Converts a call. An in-place operator gives the new value of its first argument, and updates no alias.
Item convert_call(ArrayScope& scope, const aten::Attributes& attributes, const Items& operands);

/// Counts from the end where negative. As in PyTorch, a tensor of rank 0 has the axis 0.
int64_t wrap_axis(int64_t axis, int64_t rank);
/// Declines repeated axes.
Dims wrap_axes(const Dims& axes, int64_t rank);

}  // namespace ferrule::aten::converters
