#include "aten/interpreter.h"

#include <algorithm>
#include <functional>

#include "aten/names.h"

namespace ferrule::aten::toy {
namespace {

using Items = std::vector<Item>;

/// The program's own exception, as opposed to a fault of the partitioner.
struct Raised {
  std::string message;
};

void require(bool holds) {
  if (!holds) throw Raised{"an operator failed"};
}

Dims offsets_of(const View& view) {
  Dims offsets{view.offset};
  for (size_t axis = 0; axis < view.dims.size(); ++axis) {
    Dims longer;
    for (int64_t offset : offsets) {
      for (int64_t i = 0; i < view.dims[axis]; ++i) longer.push_back(offset + i * view.strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

Dims elements_of(const View& view) { return pick(*view.storage, offsets_of(view)); }

/// As in PyTorch, the axes keep their order in memory.
View clone(const View& view) {
  Dims order = sequence(0, std::ssize(view.dims));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return view.strides[axis]; });
  const View stored{view.storage, view.offset, pick(view.dims, order), pick(view.strides, order)};
  View copy = tensor(view.dims, elements_of(stored));
  const Dims strides = strides_of(stored.dims);
  for (size_t i = 0; i < order.size(); ++i) copy.strides[order[i]] = strides[i];
  return copy;
}

bool is_contiguous(const View& view) {
  return offsets_of(view) == sequence(view.offset, view.offset + product(view.dims));
}

View expand(View view, const Dims& dims) {
  require(view.dims.size() <= dims.size());
  view.strides.insert(view.strides.begin(), dims.size() - view.dims.size(), 0);
  view.dims.insert(view.dims.begin(), dims.size() - view.dims.size(), 1);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    require(view.dims[axis] == dims[axis] || view.dims[axis] == 1);
    if (view.dims[axis] != dims[axis]) view.strides[axis] = 0;
  }
  view.dims = dims;
  return view;
}

View combine(const View& a, const View& b, const std::function<int64_t(int64_t, int64_t)>& function) {
  Dims dims(std::max(a.dims.size(), b.dims.size()), 1);
  for (const Dims* other : {&a.dims, &b.dims}) {
    for (size_t i = 1; i <= other->size(); ++i)
      dims[dims.size() - i] = std::max(dims[dims.size() - i], (*other)[other->size() - i]);
  }
  Dims elements = elements_of(expand(a, dims));
  const Dims others = elements_of(expand(b, dims));
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = function(elements[i], others[i]) % 1009;
  return tensor(dims, elements);
}

View assign(const View& target, const View& source) {
  const Dims elements = elements_of(expand(source, target.dims));
  const Dims offsets = offsets_of(target);
  for (size_t i = 0; i < offsets.size(); ++i) (*target.storage)[offsets[i]] = elements[i];
  return target;
}

View slice(View view, int64_t axis, int64_t start, int64_t end) {
  require(axis < std::ssize(view.dims) && end <= view.dims[axis]);
  view.offset += start * view.strides[axis];
  view.dims[axis] = end - start;
  return view;
}

Item list_of(Items items) { return {std::make_shared<Items>(std::move(items))}; }

Item copy_of(const Item& item) {
  ensure(!std::holds_alternative<Undefined>(item.value), "no undefined value crosses a boundary");
  if (const auto* view = std::get_if<View>(&item.value)) return {clone(*view)};
  const auto* list = std::get_if<Item::List>(&item.value);
  if (!list) return item;
  Items items;
  for (const Item& inner : **list) items.push_back(copy_of(inner));
  return list_of(std::move(items));
}

class Interpreter {
 public:
  Interpreter(std::vector<View> weights, Segments segments)
      : weights_(std::move(weights)), segments_(segments) {
    for (const View& weight : weights_) packed_weights_.push_back(clone(weight));
  }

  Items run(const Region& region, const Items& arguments) {
    Items values(region.value_count());
    const auto read = [&](const Values& operands) {
      Items items;
      for (Value operand : operands) items.push_back(values[operand]);
      return items;
    };
    for (size_t i = 0; i < arguments.size(); ++i) values[region.parameters()[i]] = arguments[i];
    for (const Op& op : region.ops()) {
      const Items results = run(op, read(op.operands));
      for (size_t i = 0; i < op.results.size(); ++i) values[op.results[i]] = results.at(i);
    }
    return read(region.results());
  }

  std::string printed;

 private:
  Items run(const Op& op, Items operands) {
    switch (op.opcode) {
      case Opcode::Constant: {
        const auto& literal = op.attributes.literal.value;
        if (const auto* text = std::get_if<std::string>(&literal)) return {{*text}};
        if (const auto* integer = std::get_if<int64_t>(&literal)) return {{*integer}};
        return {{int64_t{op.attributes.literal == Literal{true}}}};
      }
      case Opcode::Undef: return {{}};
      case Opcode::Weight: return {{(is_compiled_ ? packed_weights_ : weights_)[op.attributes.index]}};
      case Opcode::Call: return {call(op.attributes.name, operands)};
      case Opcode::MakeList:
      case Opcode::MakeTuple: return {list_of(std::move(operands))};
      case Opcode::Unpack:
        require(std::get<Item::List>(operands[0].value)->size() == op.results.size());
        return *std::get<Item::List>(operands[0].value);
      case Opcode::If:
        return run(op.regions[!std::get<int64_t>(operands[0].value)],
                   Items(operands.begin() + 1, operands.end()));
      case Opcode::Loop: {
        Items arguments(operands.begin() + 1, operands.end());
        for (int64_t trip = 0;
             trip < std::get<int64_t>(operands[0].value) && std::get<int64_t>(arguments[0].value); ++trip) {
          arguments[0] = {trip};
          std::ranges::copy(run(op.regions[0], arguments), arguments.begin());
        }
        return {arguments.begin() + 1, arguments.end()};
      }
      case Opcode::Raise: throw Raised{std::get<std::string>(operands[0].value)};
      case Opcode::Segment: return run_segment(op.regions[0], operands);
      case Opcode::MakeDict:
      case Opcode::While: break;
    }
    fail(Code::Unimplemented, describe(op));
  }

  Items run_segment(const Region& region, const Items& operands) {
    if (segments_ == Segments::OnHost) return run(region, operands);
    const auto copies = [](const Items& items) {
      return *std::get<Item::List>(copy_of(list_of(items)).value);
    };
    is_compiled_ = true;
    try {
      Items results = copies(run(region, copies(operands)));
      is_compiled_ = false;
      return results;
    } catch (const Raised&) {
      is_compiled_ = false;
      return run(region, operands);
    }
  }

  Item call(const std::string& name, const Items& operands) {
    const auto x = [&](size_t i) -> const View& { return std::get<View>(operands[i].value); };
    const auto n = [&](size_t i) { return std::get<int64_t>(operands[i].value); };
    const auto list = [&]() -> Items& { return *std::get<Item::List>(operands[0].value); };
    ensure(!is_compiled_ || !name.starts_with("test::"), "only ops with a converter are compiled");
    if (name == "aten::neg") return {combine(x(0), x(0), [](int64_t a, int64_t) { return -a; })};
    if (name == "aten::relu")
      return {combine(x(0), x(0), [](int64_t a, int64_t) { return std::max<int64_t>(a, 0); })};
    if (name == "aten::add.Tensor") return {combine(x(0), x(1), std::plus())};
    if (name == "aten::mul.Tensor") return {combine(x(0), x(1), std::multiplies())};
    if (name == "test::double") return {combine(x(0), x(0), std::plus())};
    if (name == "aten::clone") return {clone(x(0))};
    if (name.starts_with("aten::dropout")) return operands[0];
    if (name == "aten::contiguous")
      return {is_contiguous(x(0)) ? x(0) : tensor(x(0).dims, elements_of(x(0)))};
    if (name == "aten::select.int") return {select(x(0), n(1), n(2))};
    if (name == "aten::slice.Tensor") return {slice(x(0), n(1), n(2), n(3))};
    if (name == "aten::reshape_as") return {tensor(x(1).dims, elements_of(x(0)))};
    if (name == "aten::copy_") return {assign(x(0), x(1))};
    if (name == "aten::neg_" || name == "aten::relu_" || name == "aten::add_.Tensor")
      return {assign(x(0), std::get<View>(call(std::string(name).erase(name.find('_'), 1), operands).value))};
    if (name == "test::unknown") return call("aten::neg_", operands);
    if (name == "aten::len.t") return {std::ssize(list())};
    if (name == "aten::dim") return {std::ssize(x(0).dims)};
    if (name == "aten::Int.Tensor") return {elements_of(x(0))[0]};
    if (name == "aten::add.int") return {n(0) + n(1)};
    if (name == "aten::lt.int") return {int64_t{n(0) < n(1)}};
    if (name == "aten::t" || name == "aten::unsqueeze") {
      View view = x(0);
      for (Dims* numbers : {&view.dims, &view.strides}) {
        if (name == "aten::t") std::ranges::reverse(*numbers);
        if (name == "aten::unsqueeze") numbers->insert(numbers->begin(), 1);
      }
      return {view};
    }
    if (name.ends_with("_scatter")) {
      const View result = clone(x(0));
      assign(name == "aten::select_scatter" ? select(result, n(2), n(3)) : slice(result, n(2), n(3), n(4)),
             x(1));
      return {result};
    }
    if (name == "aten::sum") {
      int64_t sum = 0;
      for (int64_t element : elements_of(x(0))) sum += element;
      return {tensor({}, {sum % 1009})};
    }
    if (name == "aten::stack") {
      // Unlike PyTorch's, this adds the tensors, so that shapes stay small.
      View sum = tensor({}, {0});
      for (const Item& item : list()) sum = combine(sum, std::get<View>(item.value), std::plus());
      return {sum};
    }
    if (name == "aten::unbind.int") {
      Items rows{{select(x(0), 0, 0)}};
      for (int64_t row = 1; row < x(0).dims[0]; ++row) rows.push_back({select(x(0), 0, row)});
      return list_of(std::move(rows));
    }
    if (name == "aten::__getitem__.t") {
      require(n(1) < std::ssize(list()));
      return list()[n(1)];
    }
    if (name == "aten::append.t") {
      list().push_back(operands[1]);
      return operands[0];
    }
    ensure(name == "test::print", "the interpreter knows every operator");
    printed += cat("print ", elements_of(x(0)), '\n');
    return {};
  }

  std::vector<View> weights_;
  std::vector<View> packed_weights_;
  Segments segments_;
  bool is_compiled_ = false;
};

std::string show(const Item& item, std::vector<const Dims*>& storages) {
  if (const auto* view = std::get_if<View>(&item.value)) {
    storages.push_back(view->storage.get());
    return cat(view->dims, elements_of(*view), '@',
               std::ranges::find(storages, storages.back()) - storages.begin());
  }
  const auto* list = std::get_if<Item::List>(&item.value);
  if (!list) return cat(std::get<int64_t>(item.value));
  std::vector<std::string> items;
  for (const Item& inner : **list) items.push_back(show(inner, storages));
  return cat(items);
}

}  // namespace

View tensor(Dims dims, Dims elements) {
  Dims strides = strides_of(dims);
  return {std::make_shared<Dims>(std::move(elements)), 0, std::move(dims), std::move(strides)};
}

View select(View base, int64_t axis, int64_t index) {
  View view = slice(std::move(base), axis, index, index + 1);
  view.dims.erase(view.dims.begin() + axis);
  view.strides.erase(view.strides.begin() + axis);
  return view;
}

std::string observe(const Program& program, const Items& arguments, const std::vector<View>& weights,
                    Segments segments) {
  Interpreter interpreter(weights, segments);
  std::vector<const Dims*> storages;
  std::string outcome;
  Item results;
  try {
    results = list_of(interpreter.run(program.methods[0].body, arguments));
    outcome = "return " + show(results, storages);
  } catch (const Raised& raised) {
    outcome = "raise " + raised.message;
  }
  outcome += "\narguments " + show(list_of(arguments), storages);
  for (const View& weight : weights) outcome += "\nweight " + show({weight}, storages);
  return interpreter.printed + outcome;
}

}  // namespace ferrule::aten::toy
