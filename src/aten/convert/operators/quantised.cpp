// Products of integers, packed weights, and the compositions of quantised models.
#include "aten/compositions.h"
#include "aten/convert/evaluator.h"
#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

class ConvertingComposer final : public Composer {
 public:
  explicit ConvertingComposer(const Call& call) : call_(call) {}

  Term operator[](std::string_view argument) override { return term_of(call_[argument]); }

  Term call(std::string_view name, const std::vector<Term>& arguments) override {
    return term_of(convert_call(call_.scope, {std::string(name)}, items_of(arguments)));
  }

  Items items_of(const std::vector<Term>& terms) const {
    Items items;
    for (const Term& term : terms)
      items.push_back(term.composer ? tensors_[term.index] : item_of(term.literal));
    return items;
  }

 private:
  Term term_of(const Item& item) {
    if (!item.is_tensor()) return literal_of(item);
    tensors_.push_back(item);
    return {*this, tensors_.size() - 1, item.tensor().type()};
  }

  static Literal literal_of(const Item& item) {
    if (item.is_none()) return {};
    if (item.is_text()) return {item.text()};
    if (item.is_list()) return Term(item.integers()).literal;
    if (item.element() == Bool) return {item.flag()};
    return item.element() == I64 ? Literal{item.integer()} : Literal{item.real()};
  }

  const Call& call_;
  Items tensors_;
};

Item compose(const Call& c) {
  ConvertingComposer composer(c);
  const Items results = composer.items_of(find_composition(c.row->names)->compose(composer));
  return results.size() == 1 ? results[0] : results;
}

Item unpack_int4(const Call& c) {
  const Array packed = c.self();
  const ElementType type = dtype_or(c["dtype"], F32);
  require(packed.element() == U8 && packed.rank() > 0 && (type == I8 || type == U8),
          "expected rows of bytes");
  return cast(flatten(bitcast(packed, type == I8 ? I4 : U4), packed.rank() - 1), type);
}

Item integer_product(const Call& c) {
  const Array a = c.self();
  const Array b = c[1].tensor();
  if ((a.element() != I8 && a.element() != U8) || b.element() != I8 || a.rank() != 2 || b.rank() != 2 ||
      a.size(1) != b.size(0))
    decline(a.type(), " and ", b.type(), " cannot be multiplied");
  const ferrule::Attributes axes{{attr::lhs_batch, Dims{}},
                                 {attr::rhs_batch, Dims{}},
                                 {attr::lhs_contracting, Dims{1}},
                                 {attr::rhs_contracting, Dims{0}}};
  return c.scope.append({Opcode::Dot, {}, {}, axes}, {a, b}, {{I32, {a.size(0), b.size(1)}}})[0];
}

Item scaled_product(const Call& c) {
  const Array x = c.self();
  const Array weight = c.tensor("mat2");
  const Array scales = c.tensor("scales");
  require(
      x.rank() == 2 && weight.rank() == 2 && weight.element() == I8 && scales.dims() == Dims{weight.size(0)},
      "expected two matrices, the second of int8, and a scale for each of its rows");
  return linear(x, cast(weight, x.element()), {}) * scales;
}

constexpr Row kRows[] = {
    {kUnpackInt4, "self dtype", 0, unpack_int4},
    {"_int_mm", "self mat2", kHeavy, integer_product},
    {"_weight_int8pack_mm", "self mat2 scales", kHeavy | kFloat, scaled_product},
};

}  // namespace

ConverterRows quantised_rows() {
  static const std::vector<Row> rows = [] {
    std::vector<Row> all(std::begin(kRows), std::end(kRows));
    for (const Composition& composition : compositions())
      all.push_back({composition.name, composition.signature, composition.is_heavy ? kHeavy : 0U, compose});
    return all;
  }();
  return rows;
}

}  // namespace ferrule::aten::converters
