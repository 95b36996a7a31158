// The structure of a program under refinement: its signature, calls and control flow. Calls are inlined, so
// that the sizes that JAX passes to each function are constants there, and weights are in reach everywhere.
#include "stablehlo/refine/specialise.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <unordered_set>

#include "stablehlo/refine/normalise.h"
#include "stablehlo/refine/target.h"
#include "stablehlo/write/literals.h"
#include "stablehlo/write/print.h"

namespace ferrule::stablehlo {
namespace {

using syntax::Attribute;
using syntax::Region;
using syntax::Value;
using TypeKind = syntax::Type::Kind;
using Types = std::vector<const syntax::Type*>;

std::string text_of(const syntax::Type& type) {
  std::string text;
  print_type(text, type);
  return text;
}

/// Whether a static type is one of those that a declared type allows.
bool fits(const syntax::Type& type, const syntax::Type& declared) {
  const auto allows = [](int64_t dim, int64_t wanted) { return wanted == syntax::kDynamic || dim == wanted; };
  const auto member_fits = [](const syntax::Type* a, const syntax::Type* b) { return fits(*a, *b); };
  return type.element == declared.element && type.is_aggregate() == declared.is_aggregate() &&
         std::ranges::equal(type.members, declared.members, member_fits) &&
         (declared.kind == TypeKind::UnrankedTensor || std::ranges::equal(type.dims, declared.dims, allows));
}

bool is_dynamic(const syntax::Type* type) { return type->element && !type->to_static(); }

bool is_token(const syntax::Type& type) { return type.element == ElementType::Token; }

/// Puts values in the place of "{0}", "{1}" and so on.
std::string format_message(std::string_view pattern, const Dims& values) {
  std::string message;
  for (size_t i = 0; i < pattern.size(); ++i) {
    size_t position = values.size();
    const char* end = pattern.data() + pattern.size();
    const char* close = pattern[i] == '{' ? std::from_chars(&pattern[i] + 1, end, position).ptr : end;
    if (position < values.size() && close != end && *close == '}') {
      message += cat(values[position]);
      i = close - pattern.data();
    } else {
      message += pattern[i];
    }
  }
  return message;
}

/// Removes the steps of computations of shapes, whose values are known. Ops are visited from the last.
void remove_unused_constants(Region& region, RefinedProgram& target, std::vector<bool>& used) {
  const auto is_unused = [&](const syntax::Op& op) {
    const bool is_known = op.name == "constant" ||
                          (op.results.size() == 1 && op.regions.empty() && target.facts(op.results[0]).value);
    return is_known && !used[op.results[0]];
  };
  for (size_t i = region.ops.size(); i-- > 0;) {
    if (is_unused(region.ops[i])) continue;
    for (Value operand : region.ops[i].operands) used[operand] = true;
    for (Region& inner : region.ops[i].regions) remove_unused_constants(inner, target, used);
  }
  std::erase_if(region.ops, is_unused);
}

class Specialiser {
 public:
  Specialiser(const syntax::Program& source, std::span<const Argument> arguments,
              const std::vector<size_t>& fixed, const Weights& weights, bool keeps_arithmetic)
      : source_(source),
        arguments_(arguments),
        weights_(weights),
        keeps_arithmetic_(keeps_arithmetic),
        target_(OpReader(source.module, nowhere_, budget_).text_or("sym_name", "main"), source.input_size()),
        mapping_(source.value_types.size()) {
    refined_.fixed = fixed;
    const std::string numerics = OpReader(source.module, nowhere_, budget_).text_or("ferrule.numerics", "");
    if (!numerics.empty())
      set_attributes(target_.program.module, make_, {{"ferrule.numerics", make_.text(numerics)}});
    for (const syntax::Op& op : source.module.regions[0].ops) functions_[op.find("sym_name")->text] = &op;
  }

  Refined run() {
    const syntax::Op& entry = find_entry(source_);
    const OpReader function(entry, nowhere_, budget_);
    TreeValues inputs;
    for (Value parameter : entry.regions[0].parameters)
      inputs.push_back(take_input(*source_.value_types[parameter]));
    if (taken_ != arguments_.size()) {
      fail(Code::InvalidArgument, "the program takes ", taken_, " arrays, but got ", arguments_.size());
    }
    const size_t argument_count = main_.parameters.size();
    const TreeValues results = inline_function(function, entry, inputs, main_);
    TreeValues outputs;
    for (Value result : results) give_output(result, outputs);
    main_.ops.push_back({"return", outputs});

    // Annotations refer to positions, so they hold only while the signature stays as it is.
    const bool unchanged = argument_count == inputs.size() && flat_;
    std::vector<const Attribute*> annotations;
    const std::span<const syntax::Entry> given = function.array("arg_attrs");
    const Attribute* none = make_.dictionary({});
    for (size_t i = 0; i < argument_count; ++i) {
      annotations.push_back(unchanged && i < given.size() ? given[i].value : none);
    }
    annotations.resize(main_.parameters.size(), make_.dictionary({{"ferrule.stable", make_.flag(true)}}));
    make_.add_function("main", true, std::move(main_), make_.array(annotations),
                       unchanged ? entry.find("res_attrs") : nullptr);

    std::vector<bool> used(target_.program.value_types.size());
    remove_unused_constants(target_.program.module.regions[0], target_, used);
    refined_.size_steps = std::move(target_.size_steps).steps_read();
    refined_.text = print(target_.program);
    return std::move(refined_);
  }

 private:
  Types types_of(const TreeValues& values) const {
    Types types;
    for (Value value : values) types.push_back(&target_.type(value));
    return types;
  }

  Types declared_types(const TreeValues& values) const {
    Types types;
    for (Value value : values) types.push_back(source_.value_types[value]);
    return types;
  }

  TreeValues add_values(const Types& types) {
    TreeValues values;
    for (const syntax::Type* type : types) {
      budget_.spend(1 + type->dims.size());
      values.push_back(target_.add_value(type));
    }
    return values;
  }

  const syntax::Type* tuple_of(const TreeValues& members) {
    return target_.program.keep(syntax::Type::aggregate(TypeKind::Tuple, types_of(members)));
  }

  /// The value that a parameter of the source's entry point has.
  Value take_input(const syntax::Type& declared) {
    const Nesting nesting(depth_);
    budget_.spend(1);
    flat_ &= !is_token(declared) && !declared.is_aggregate();
    if (is_token(declared)) return target_.emit(main_, "after_all", {}, &declared);
    if (declared.is_aggregate()) {
      TreeValues members;
      for (const syntax::Type* member : declared.members) members.push_back(take_input(*member));
      return target_.emit(main_, "tuple", members, tuple_of(members));
    }
    const size_t position = taken_++;
    if (position == arguments_.size()) {
      fail(Code::InvalidArgument, "the program takes more than the ", position, " arrays that it got");
    }
    const Argument& argument = arguments_[position];
    const syntax::Type* type = make_.type(argument.type);
    if (!fits(*type, declared)) {
      fail(Code::InvalidArgument, "argument ", position, ": expected ", text_of(declared), ", got ",
           text_of(*type));
    }
    if (argument.is_constant) return target_.constant(main_, *argument.value);
    const Value parameter = main_.parameters.emplace_back(target_.add_value(type));
    if (std::ranges::count(refined_.fixed, position) > 0) return target_.constant(main_, *argument.value);
    if (is_foldable(argument.type)) target_.facts(parameter).awaits = position;
    return parameter;
  }

  void give_output(Value value, TreeValues& outputs) {
    const Nesting nesting(depth_);
    budget_.spend(1);
    const syntax::Type& type = target_.type(value);
    flat_ &= !is_token(type) && !type.is_aggregate();
    for (size_t i = 0; type.is_aggregate() && i < type.members.size(); ++i) {
      give_output(
          target_.emit(main_, "get_tuple_element", {value}, type.members[i], {{"index", make_.integer(i)}}),
          outputs);
    }
    if (type.is_aggregate() || is_token(type)) return;
    const std::optional<Type> result = type.to_static();
    if (!result) fail(Code::Unimplemented, "a result of type ", text_of(type), " is not supported");
    refined_.results.push_back(*result);
    outputs.push_back(value);
  }

  /// Makes values of the refined program stand for those of the source.
  void bind(const OpReader& op, const TreeValues& from, const TreeValues& to) {
    op.require(from.size() == to.size(), "its operands, parameters and results do not correspond");
    for (size_t i = 0; i < from.size(); ++i) {
      const syntax::Type& declared = *source_.value_types[from[i]];
      if (!fits(target_.type(to[i]), declared)) {
        op.require(false, "expected ", text_of(declared), ", but these shapes give ",
                   text_of(target_.type(to[i])));
      }
      mapping_[from[i]] = to[i];
    }
  }

  TreeValues look_up(TreeValues values) {
    budget_.spend(values.size());
    for (Value& value : values) value = mapping_[value];
    return values;
  }

  /// Appends the refined ops of a region to another, and returns its results.
  TreeValues inline_region(const OpReader& owner, const Region& region, const TreeValues& arguments,
                           Region& out) {
    const Nesting nesting(depth_);
    owner.require(!region.ops.empty() && region.ops.back().name == "return",
                  "expected its region to end in a return");
    bind(owner, region.parameters, arguments);
    for (size_t i = 0; i + 1 < region.ops.size(); ++i) {
      const syntax::Op& op = region.ops[i];
      bind(OpReader(op, nowhere_, budget_), op.results, refine_op(op, out));
    }
    return look_up(region.ops.back().operands);
  }

  TreeValues inline_function(const OpReader& user, const syntax::Op& function, const TreeValues& arguments,
                             Region& out) {
    user.require(active_.insert(&function).second, "the function '", function.find("sym_name")->text,
                 "' calls itself");
    TreeValues results = inline_region(user, function.regions[0], arguments, out);
    active_.erase(&function);
    return results;
  }

  const syntax::Op& find_function(const OpReader& user, const Attribute* name) const {
    const auto found = functions_.find(user.to_text(name, "the name of a function"));
    if (found == functions_.end()) user.require(false, "the program has no function '", name->text, "'");
    return *found->second;
  }

  /// A region with parameters of these types, which `fill(parameters, region)` fills. Weights are embedded
  /// in one that may not use the values around it.
  template <typename Fill>
  Region make_region(const Types& parameters, bool may_capture, const Fill& fill) {
    const bool could_capture = std::exchange(may_capture_, may_capture_ && may_capture);
    Region region{add_values(parameters)};
    TreeValues results = fill(TreeValues(region.parameters), region);
    region.ops.push_back({"return", std::move(results)});
    may_capture_ = could_capture;
    return region;
  }

  Region refine_region(const OpReader& owner, const Region& source, const Types& parameters,
                       bool may_capture) {
    return make_region(parameters, may_capture, [&](const TreeValues& arguments, Region& region) {
      return inline_region(owner, source, arguments, region);
    });
  }

  Region refine_function(const OpReader& user, const syntax::Op& function, const Types& parameters) {
    return make_region(parameters, false, [&](const TreeValues& arguments, Region& region) {
      return inline_function(user, function, arguments, region);
    });
  }

  /// A function that an op names, and that therefore is not inlined.
  struct Copy {
    const Attribute* name = nullptr;
    Types results;
  };

  const Copy& copy_function(const OpReader& user, const syntax::Op& function, const Types& parameters) {
    std::string key(function.find("sym_name")->text);
    for (const syntax::Type* type : parameters) key += ' ' + text_of(*type);
    if (const auto found = copies_.find(key); found != copies_.end()) return found->second;
    Region body = refine_function(user, function, parameters);
    const std::string name = cat(function.find("sym_name")->text, '.', copies_.size());
    const Copy& copy = copies_[key] = {make_.text(name), types_of(body.ops.back().operands)};
    make_.add_function(name, false, std::move(body));
    return copy;
  }

  TreeValues emit(PendingOp& step, const Types& types) {
    step.op.results = add_values(types);
    return step.region.ops.emplace_back(std::move(step.op)).results;
  }

  TreeValues refine_op(const syntax::Op& source, Region& out) {
    budget_.spend(8);
    syntax::Op op{source.name, look_up(source.operands), {}, source.properties, source.attributes,
                  {},          source.location};
    PendingOp step(op, declared_types(source.results), target_, out, budget_);
    const std::string_view name = op.name;
    if (name == "call")
      return inline_function(step, find_function(step, op.find("callee")), op.operands, out);
    if (name == "composite") return refine_composite(step);
    if (name == "while") return refine_while(step, source.regions);
    if (name == "case" || name == "if") return refine_branches(step, source.regions);
    if (name == "constant") return refine_constant(step);
    if (name == "get_dimension_size") return refine_size(step);
    if (name == "tuple") return emit(step, {tuple_of(op.operands)});
    if (name == "optimization_barrier") return emit(step, types_of(op.operands));
    if (name == "get_tuple_element") {
      const Types& members = target_.type(step.operand(0)).members;
      return emit(step, {members[step.at(sequence(0, std::ssize(members)), step.integer("index"))]});
    }
    if (name == "custom_call") {
      const std::string target = step.text("call_target_name");
      if (target == kWeightTarget) return {refine_weight(step)};
      if (target == "shape_assertion") return check_assertion(step);
    }
    return refine_by_rules(step, source.regions);
  }

  TreeValues refine_constant(PendingOp& step) {
    const Attribute* value = step.find("value");
    step.require(value && value->kind == Attribute::Kind::Numbers && value->type->kind == TypeKind::Tensor,
                 "expected 'value' to be a dense tensor");
    const Type type = *value->type->to_static();
    if (!is_foldable(type)) return emit(step, {value->type});
    const Dims elements = step.to_dims(value, "value");
    Tensor tensor(type);
    for (size_t i = 0; i < elements.size(); ++i) tensor.set_bits(i, elements[i]);
    return {target_.constant(step.region, tensor)};
  }

  TreeValues refine_size(PendingOp& step) {
    const int64_t size = step.at(step.shape(0), step.integer("dimension"));
    step.require(size >= 0 && size <= INT32_MAX, "an axis of the shape ", step.shape(0),
                 " is too long for i32");
    Tensor tensor(Type{ElementType::I32, {}});
    tensor.set_bits(0, size);
    return {target_.constant(step.region, tensor)};
  }

  Value refine_weight(PendingOp& step) {
    const std::string text = step.text("backend_config");
    size_t position = weights_.typed.size();
    std::from_chars(text.data(), text.data() + text.size(), position);
    step.require(position < weights_.typed.size(), "there is no weight ", text);
    if (!may_capture_) return target_.constant(step.region, weights_.read(position));
    const auto [entry, is_new] = weight_parameters_.try_emplace(position);
    if (is_new) {
      entry->second =
          main_.parameters.emplace_back(target_.add_value(make_.type(weights_.typed[position].type())));
      refined_.weights.push_back(position);
    }
    return entry->second;
  }

  static TreeValues check_assertion(const PendingOp& step) {
    if (step.at(step.need_operand(0), 0) != 0) return {};
    Dims values;
    for (size_t i = 1; i < step.op.operands.size(); ++i) values.push_back(step.at(step.need_operand(i), 0));
    fail(Code::InvalidArgument, format_message(step.text("error_message"), values));
  }

  /// It stays an op, which a compiler may know, unless its shapes may depend on the values of its operands.
  TreeValues refine_composite(PendingOp& step) {
    const syntax::Op& function = find_function(step, step.find("decomposition"));
    const auto may_be_size = [&](Value value) {
      return target_.facts(value).value || target_.facts(value).awaits;
    };
    if (std::ranges::any_of(step.op.operands, may_be_size)) {
      return inline_function(step, function, step.op.operands, step.region);
    }
    const Copy& copy = copy_function(step, function, types_of(step.op.operands));
    set_attributes(step.op, make_, {{"decomposition", copy.name}});
    return emit(step, copy.results);
  }

  void require_same_types(const PendingOp& step, const Types& expected, const Region& region) {
    const auto same = [](const syntax::Type* a, const syntax::Type* b) { return fits(*a, *b); };
    step.require(std::ranges::equal(types_of(region.ops.back().operands), expected, same),
                 "with these shapes, its regions and results do not agree in their types");
  }

  TreeValues refine_while(PendingOp& step, const std::vector<Region>& regions) {
    step.require(regions.size() == 2 && !regions[1].ops.empty(), "expected a condition and a body");
    const TreeValues inits = step.op.operands;
    const Types types = types_of(inits);
    // A size that the loop only carries along is as well known inside it, and after it, as before.
    const auto carry_facts = [&](TreeValues values) {
      const TreeValues& next = regions[1].ops.back().operands;
      for (size_t i = 0; i < std::min({values.size(), next.size(), regions[1].parameters.size()}); ++i) {
        if (next[i] != regions[1].parameters[i]) continue;
        target_.facts(values[i]).value = target_.facts(inits[i]).value;
        target_.facts(values[i]).entry = target_.facts(inits[i]).entry;
        target_.facts(values[i]).awaits = target_.facts(inits[i]).awaits;
      }
      return values;
    };
    for (const Region& source : regions) {
      step.op.regions.push_back(make_region(types, true, [&](const TreeValues& arguments, Region& region) {
        return inline_region(step, source, carry_facts(arguments), region);
      }));
    }
    require_same_types(step, types, step.op.regions[1]);
    return carry_facts(emit(step, types));
  }

  /// Only the chosen branch is kept where the choice is known: the others may be for other platforms.
  TreeValues refine_branches(PendingOp& step, const std::vector<Region>& regions) {
    step.require(!regions.empty(), "expected a branch");
    if (target_.facts(step.operand(0)).value) {
      const int64_t choice = step.at(step.need_operand(0), 0);
      const size_t position = step.name() == "if" ? choice == 0 : choice;
      return inline_region(step, regions[std::min(position, regions.size() - 1)], {}, step.region);
    }
    for (const Region& branch : regions) step.op.regions.push_back(refine_region(step, branch, {}, true));
    const Types types = types_of(step.op.regions[0].ops.back().operands);
    for (const Region& branch : step.op.regions) require_same_types(step, types, branch);
    return emit(step, types);
  }

  /// A custom call names its computations. The op that one has become holds them as regions.
  void refine_computations(PendingOp& step) {
    std::vector<const Attribute*> names;
    for (const syntax::Entry& name : step.array("called_computations")) {
      const syntax::Op& function = find_function(step, name.value);
      const Types parameters = declared_types(function.regions[0].parameters);
      if (step.name() == "custom_call") {
        names.push_back(copy_function(step, function, parameters).name);
      } else {
        step.op.regions.push_back(refine_function(step, function, parameters));
      }
    }
    set_attributes(step.op, make_, {{"called_computations", make_.array(names)}});
  }

  Types result_types(const PendingOp& step, std::optional<Shapes> shapes) {
    Types types = step.declared;
    if (!shapes && std::ranges::none_of(types, is_dynamic)) return types;
    if (!shapes) shapes = infer_shapes(step);
    step.require(shapes->size() == types.size(), "expected ", shapes->size(), " results, found ",
                 types.size());
    for (size_t i = 0; i < types.size(); ++i) {
      if (!types[i]->element || is_token(*types[i])) continue;
      for (int64_t dim : (*shapes)[i]) step.extent(dim);
      types[i] = make_.type({*types[i]->element, std::move((*shapes)[i])});
    }
    return types;
  }

  TreeValues refine_by_rules(PendingOp& step, const std::vector<Region>& regions) {
    const Types types = result_types(step, make_static(step));
    for (const Region& region : regions) {
      step.op.regions.push_back(refine_region(step, region, declared_types(region.parameters), false));
    }
    if (step.find("called_computations")) refine_computations(step);
    const TreeValues& operands = step.op.operands;
    const std::optional<Type> type = types.size() == 1 ? types[0]->to_static() : std::nullopt;
    // JAX converts between the static and the dynamic spelling of a type.
    if (type && step.name() == "convert" && target_.type(step.operand(0)).to_static() == type) {
      return {operands[0]};
    }
    if (!type || !can_fold(step, *type)) return emit(step, types);

    Facts facts;
    bool computable = true;
    Dims inputs;
    for (Value operand : operands) {
      const Facts& known = target_.facts(operand);
      computable &= known.value || known.awaits;
      if (!facts.awaits) facts.awaits = known.awaits;
      if (known.entry) inputs.push_back(*known.entry);
    }
    if (!computable) facts.awaits.reset();
    if (computable && !facts.awaits) {
      budget_.spend(type->size());
      std::vector<SizeStep> steps;
      facts.value = fold(step, *type, steps);
      if (keeps_arithmetic_) facts.entry = target_.size_steps.add(std::move(steps), std::move(inputs));
      // An array may be data, whose ops must not depend on whether it is small (sizes/pattern.h).
      if (facts.value && type->rank() == 0 && !keeps_arithmetic_)
        return {target_.constant(step.region, *facts.value)};
    }
    if (step.name() == "add") facts.terms = {step.operand(0), step.operand(1)};
    TreeValues results = emit(step, types);
    target_.facts(results[0]) = std::move(facts);
    return results;
  }

  const syntax::Program& source_;
  std::span<const Argument> arguments_;
  const Weights& weights_;
  const bool keeps_arithmetic_;
  const ir::Location nowhere_;
  Budget budget_{source_.input_size()};
  RefinedProgram target_;
  TreeBuilder& make_ = target_.make;
  Refined refined_;
  Region main_;
  /// For each value of the source, the one that stands for it in the latest use of its function.
  TreeValues mapping_;
  std::unordered_map<std::string_view, const syntax::Op*> functions_;
  std::unordered_set<const syntax::Op*> active_;
  std::map<std::string, Copy> copies_;
  std::unordered_map<size_t, Value> weight_parameters_;
  /// How many of the arguments have found their parameter.
  size_t taken_ = 0;
  /// Whether the entry point's signature has neither tuples nor tokens.
  bool flat_ = true;
  bool may_capture_ = true;
  int depth_ = 0;
};

}  // namespace

Refined specialise(const syntax::Program& source, std::span<const Argument> arguments,
                   const std::vector<size_t>& fixed, const Weights& weights, bool keeps_arithmetic) {
  return Specialiser(source, arguments, fixed, weights, keeps_arithmetic).run();
}

}  // namespace ferrule::stablehlo
