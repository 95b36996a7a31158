#include "aten/convert/item.h"

#include <algorithm>
#include <cmath>

#include "aten/convert/dtypes.h"

namespace ferrule::aten::converters {
namespace {

const char* describe(Item::Kind kind) {
  switch (kind) {
    case Item::Kind::None: return "None";
    case Item::Kind::Undefined: return "an uninitialised value";
    case Item::Kind::Unknown: return "an unknown value";
    case Item::Kind::Number: return "a number";
    case Item::Kind::Text: return "a string";
    case Item::Kind::UnknownTensor:
    case Item::Kind::Tensor: return "a tensor";
    case Item::Kind::List: return "a list";
  }
  return "";
}

bool is_step(int64_t source) { return source < Item::kSizes; }

/// Turns an entry of the size steps into a source, and back.
int64_t mirrored(int64_t position) { return Item::kSizes - 1 - position; }

}  // namespace

Item::Item() = default;
Item::Item(Kind kind) : kind_(kind) {}
Item::Item(bool value) : Item(int64_t{value}) { element_ = Bool; }
Item::Item(int value) : Item(int64_t{value}) {}
Item::Item(int64_t value)
    : kind_(Kind::Number),
      element_(I64),
      has_value_(true),
      integer_(value),
      real_(static_cast<double>(value)) {}
Item::Item(double value) : kind_(Kind::Number), element_(F64), has_value_(true), real_(value) {}
Item::Item(std::string text) : kind_(Kind::Text), text_(std::move(text)) {}
Item::Item(const char* text) : Item(std::string(text)) {}
Item::Item(Array tensor) : kind_(tensor ? Kind::Tensor : Kind::None), array_(tensor) {}
Item::Item(Items items) : kind_(Kind::List), items_(std::make_shared<const Items>(std::move(items))) {}
Item::Item(const Arrays& tensors) : Item(Items(tensors.begin(), tensors.end())) {}
Item::Item(const Dims& integers) : Item(Items(integers.begin(), integers.end())) {}
Item::Item(const Item& other) = default;
Item& Item::operator=(const Item& other) = default;
Item::Item(Item&& other) noexcept = default;
Item& Item::operator=(Item&& other) noexcept = default;
Item::~Item() = default;

Item Item::computed(Array array) {
  Item item(Kind::Number);
  item.element_ = array.element();
  return item.with_array(array);
}

Item Item::as_argument(Array array, int64_t leaf) const {
  Item item = with_array(array);
  item.sources_ = {leaf};
  return item;
}

Item Item::as_function_of(Array array, const Items& operands) const {
  Item item = with_array(array);
  std::set<int64_t> sources;
  for (const Item& operand : operands) sources.insert(operand.sources_.begin(), operand.sources_.end());
  item.sources_.assign(sources.begin(), sources.end());
  return item;
}

Item Item::as_step(SizeStepLog& log, const SizeStep& step, const Items& operands) const {
  Dims inputs;
  for (const Item& operand : operands) {
    for (const int64_t source : operand.sources_) {
      if (is_step(source)) inputs.push_back(mirrored(source));
    }
  }
  const int64_t entry = log.add({step}, std::move(inputs));
  Item item = *this;
  std::erase_if(item.sources_, is_step);
  if (std::ranges::count(sources_, kSizes) > 0) {
    item.sources_.push_back(mirrored(entry));
  } else {
    // It may pass for a constant, and so be used without being read.
    log.read(entry);
  }
  return item;
}

Item Item::with_array(Array array) const {
  Item item = *this;
  item.array_ = array;
  return item;
}

Item Item::boxed(ArrayScope& scope) const {
  Item item = with_array(array(scope));
  item.kind_ = Kind::Tensor;
  return item;
}

Item Item::unboxed() const {
  if (is_number()) return *this;
  const Array x = tensor();
  if (x.count() != 1) decline("expected a tensor of one element, found ", x.type());
  if (!has_value_) return computed(cast(reshape(x, {}), number_type(x.element())));
  Item item = *this;
  item.kind_ = Kind::Number;
  return item;
}

Item::Kind Item::known_kind() const {
  if (kind_ == Kind::Unknown || kind_ == Kind::UnknownTensor) throw NotKnown();
  return kind_;
}

void Item::expect(Kind kind) const {
  if (known_kind() != kind) decline("expected ", describe(kind), ", found ", describe(kind_));
}

bool Item::is_none() const { return kind_ != Kind::UnknownTensor && known_kind() == Kind::None; }

bool Item::is_constant() const {
  return has_value_ && std::ranges::all_of(sources_, [&](int64_t leaf) {
           return array_.scope().ledger().numbers_read.contains(leaf);
         });
}

Item Item::peek() const {
  Item item = with_array({});
  item.sources_.clear();
  return item;
}

void Item::add_to_key(std::string& key, Arrays& arrays) const {
  const auto add = [&](const auto&... parts) {
    (key.append(reinterpret_cast<const char*>(&parts), sizeof parts), ...);
  };
  const auto add_list = [&](const auto& list) {
    add(static_cast<int32_t>(list.size()));
    key.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof list[0]);
  };
  add(kind_, has_value_, needs_array());
  if (has_value_) add(element_, integer_, real_, is_constant());
  if (kind_ == Kind::Text) add_list(text_);
  if (kind_ == Kind::List) {
    add(items_->size());
    for (const Item& item : *items_) item.add_to_key(key, arrays);
  }
  if (!needs_array()) return;
  const size_t position = std::ranges::find(arrays, array_.value(), &Array::value) - arrays.begin();
  if (position == arrays.size()) arrays.push_back(array_);
  add(position, array_.element(), array_.is_whole());
  add_list(array_.dims());
  add_list(array_.strides());
  add_list(sources_);
}

void Item::read() const {
  expect(Kind::Number);
  require(has_value_, "it needs a number that is only known when the segment runs");
  for (const int64_t source : sources_) {
    Ledger& ledger = array_.scope().ledger();
    if (is_step(source)) ledger.size_steps.read(mirrored(source));
    if (source >= 0) ledger.numbers_read.insert(source);
  }
}

ElementType Item::element() const { return is_number() ? element_ : tensor().element(); }

bool Item::flag() const { return real() != 0; }

int64_t Item::integer() const {
  read();
  require(element_ != F64, "expected an integer, found a float");
  return integer_;
}

double Item::real() const {
  read();
  return real_;
}

const std::string& Item::text() const {
  expect(Kind::Text);
  return text_;
}

Array Item::tensor() const {
  expect(Kind::Tensor);
  return array_;
}

const Items& Item::list() const {
  expect(Kind::List);
  return *items_;
}

Arrays Item::tensors() const {
  Arrays result;
  for (const Item& item : list()) result.push_back(item.tensor());
  return result;
}

Dims Item::integers() const {
  if (is_number()) return {integer()};
  Dims result;
  for (const Item& item : list()) result.push_back(item.integer());
  return result;
}

Dims Item::integers(int64_t count) const {
  Dims result = integers();
  if (result.size() == 1) result = Dims(count, result[0]);
  if (std::ssize(result) != count) decline("expected ", count, " integers, found ", result);
  return result;
}

Array Item::array(ArrayScope& scope) const { return array(scope, element()); }

Array Item::array(ArrayScope& scope, ElementType element) const {
  if (!is_number()) return element == tensor().element() ? array_ : cast(array_, element);
  if (!is_constant()) return cast(array_, element);
  if (element_ != F64) return scope.integer(element, integer_);
  if (is_integer(element)) return cast(scope.full(F64, {}, real_), element);
  return scope.full(element, {}, compute_type(element) == F32 ? static_cast<float>(real_) : real_);
}

Array Item::scalar(ArrayScope& scope, ElementType element) const {
  if (!is_number() || element == Bool || element == element_ || element_ == Bool)
    return array(scope, element);
  auto [lowest, highest] = finite_range(part_type(element));
  // PyTorch lets a negative integer wrap to an unsigned one.
  if (element == U8 && element_ == I64) lowest = -highest;
  const bool has_infinity = !is_integer(element);
  if (is_constant()) {
    if (!(real_ >= lowest && real_ <= highest) && !(has_infinity && !std::isfinite(real_)))
      decline("the value ", real_, " does not fit ", element);
  } else if (element_ == F64 ? part_type(element) != F64 : highest < 0x1p63) {
    const Array value = cast(array_, F64);
    const Array fits = (value >= lowest) & (value <= highest);
    scope.check(has_infinity ? fits | ~apply(Opcode::IsFinite, value) : fits,
                cat("a value does not fit ", element));
  }
  return array(scope, element);
}

}  // namespace ferrule::aten::converters
