// The structure of a program: functions, regions and tuples. Other ops go to their rules.
#include "stablehlo/import/import.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "stablehlo/import/shardings.h"

namespace ferrule::stablehlo {
namespace {

using ir::Opcode;
using ir::Values;
using syntax::Attribute;
using SourceValues = std::vector<syntax::Value>;

/// How an op is imported.
enum class Form : uint8_t {
  ByRule,
  Constant,
  /// Its results are its operands, grouped in another way or with another spelling of their types.
  Identity,
  TupleMember,
  /// Runs its region once.
  Inlined,
  Manual,
  While,
  Case,
  If,
  Call,
  Composite,
};

struct Handler {
  Form form = Form::ByRule;
  ImportRule rule = nullptr;
};

std::unordered_map<std::string_view, Handler> make_handlers() {
  std::unordered_map<std::string_view, Handler> handlers{
      {"constant", {Form::Constant}},
      {"chlo.constant", {Form::Constant}},
      {"sdy.constant", {Form::Constant}},
      {"tuple", {Form::Identity}},
      {"async_done", {Form::Identity}},
      {"builtin.unrealized_conversion_cast", {Form::Identity}},
      {"sdy.propagation_barrier", {Form::Identity}},
      {"sdy.reshard", {Form::Identity}},
      {"sdy.sharding_constraint", {Form::Identity}},
      {"sdy.sharding_group", {Form::Identity}},
      // Shardy's collectives leave the whole of a value as it is.
      {"sdy.all_gather", {Form::Identity}},
      {"sdy.all_reduce", {Form::Identity}},
      {"sdy.all_slice", {Form::Identity}},
      {"sdy.all_to_all", {Form::Identity}},
      {"sdy.collective_permute", {Form::Identity}},
      {"sdy.reduce_scatter", {Form::Identity}},
      {"sdy.replicated_to_unreduced", {Form::Identity}},
      {"sdy.sharded_to_unreduced", {Form::Identity}},
      {"get_tuple_element", {Form::TupleMember}},
      {"async_start", {Form::Inlined}},
      {"sdy.manual_computation", {Form::Manual}},
      {"sdy.named_computation", {Form::Inlined}},
      {"while", {Form::While}},
      {"case", {Form::Case}},
      {"if", {Form::If}},
      {"call", {Form::Call}},
      {"composite", {Form::Composite}},
  };
  for (std::span<const NamedRule> rules :
       {tensor_rules(), expansion_rules(), chlo_rules(), external_rules(), collective_rules()}) {
    for (const auto& [name, rule] : rules) handlers[name] = {Form::ByRule, rule};
  }
  return handlers;
}

Handler find_handler(const OpReader& op) {
  static const auto handlers = make_handlers();
  if (const auto found = handlers.find(op.name()); found != handlers.end()) return found->second;
  if (op.name().starts_with("check.expect_")) return {Form::ByRule, import_check};
  if (op.name().starts_with("uniform_")) op.unsupported("its quantised type is not supported");
  if (op.name().starts_with("chlo."))
    op.unsupported("this op is not supported; legalise CHLO to StableHLO first");
  op.unsupported("this op is not supported");
}

/// A graph region under construction.
struct Scope {
  explicit Scope(ir::Location where) : location(std::move(where)) {}

  ir::Region region;
  ir::Builder builder{region};
  /// The leaves of each source value.
  std::unordered_map<syntax::Value, Values> bindings;
  /// For ops that have none: that of the op or call that leads here.
  ir::Location location;
};

class Importer {
 public:
  Importer(const syntax::Program& program, const ir::Grid& grid)
      : program_(program),
        constants_(program.value_types.size()),
        budget_(program.input_size()),
        devices_(choose_grid(grid), budget_) {}

  ir::Module run() {
    const syntax::Op& entry = index_functions();
    const OpReader top(program_.module, nowhere_, budget_);
    ir::Module module;
    module.name = top.text_or("sym_name", "main");
    const std::string numerics = top.text_or("ferrule.numerics", "jax");
    top.require(numerics == "jax" || numerics == "eager",
                "expected ferrule.numerics to be 'jax' or 'eager', found '", numerics, '\'');
    module.is_eager = numerics == "eager";
    entry_ = &entry;
    require_function(entry, entry.location);
    while (!pending_.empty()) {
      const auto [function, caller] = std::move(pending_.front());
      pending_.pop_front();
      const OpReader reader(*function, caller, budget_);
      module.functions.push_back({reader.text("sym_name"), function_body(*function, caller)});
    }
    describe_signature(entry, module);
    if (devices_.grid().size() > 1) describe_distribution(entry, module);
    ir::verify(module);
    return module;
  }

 private:
  struct Pending {
    const syntax::Op* function;
    ir::Location caller;
  };

  const syntax::Type& type_of(syntax::Value value) const { return *program_.value_types[value]; }

  ir::Grid choose_grid(const ir::Grid& asked) {
    const OpReader top(program_.module, nowhere_, budget_);
    const auto count = [&](std::string_view name, int64_t wanted) {
      const int64_t own = top.integer_or(name, 1);
      top.require(own == 1 || wanted == 1 || own == wanted, name, " is ", own,
                  ", but the compile options ask for ", wanted);
      return wanted == 1 ? own : wanted;
    };
    const ir::Grid grid{count("mhlo.num_replicas", asked.replicas),
                        count("mhlo.num_partitions", asked.partitions)};
    ir::check_grid(grid);
    return grid;
  }

  /// Returns the entry point.
  const syntax::Op& index_functions() {
    const syntax::Op* first_public = nullptr;
    for (const syntax::Op& op : program_.module.regions[0].ops) {
      const OpReader function(op, nowhere_, budget_);
      if (op.name == "sdy.mesh") {
        devices_.add_mesh(function);
        continue;
      }
      if (op.name != "func") function.unsupported("this op is not supported at the top of a module");
      const std::string name = function.text("sym_name");
      function.require(functions_.emplace(name, &op).second, "two functions are named '", name, "'");
      if (!first_public && function.text_or("sym_visibility", "") != "private") first_public = &op;
    }
    if (const auto main = functions_.find("main"); main != functions_.end()) return *main->second;
    if (!first_public) fail(Code::InvalidArgument, "the program has no function 'main', nor any public one");
    return *first_public;
  }

  const syntax::Op& find_function(const OpReader& user, const std::string& name) const {
    const auto found = functions_.find(name);
    user.require(found != functions_.end(), "the program has no function '", name, "'");
    return *found->second;
  }

  void require_function(const syntax::Op& function, const ir::Location& caller) {
    if (required_.insert(&function).second) pending_.push_back({&function, caller});
  }

  ir::Region function_body(const syntax::Op& function, const ir::Location& caller) {
    const OpReader reader(function, caller, budget_);
    reader.require(function.regions.size() == 1 && !function.regions[0].ops.empty(), "the function '",
                   reader.text("sym_name"), "' has no body");
    Scope scope(reader.location());
    ir::Region body = close_region(reader, function.regions[0], scope);
    const Attribute* signature = function.find("function_type");
    reader.require(signature && signature->kind == Attribute::Kind::Type, "expected a function_type");
    std::vector<Type> declared;
    for (const syntax::Type* result : signature->type->results) reader.flatten(*result, declared);
    const std::vector<Type> found = body.types(body.results());
    reader.require(found == declared, "expected the results to be ", declared, ", found ", found);
    return body;
  }

  /// Those of one argument or result of a function: `list` is "arg_attrs" or "res_attrs".
  std::vector<Annotation> annotations_of(const OpReader& function, std::string_view list, size_t position) {
    const Attribute* all = devices_.is_partitioned() ? function.find(list) : nullptr;
    if (!all || position >= all->entries.size()) return {};
    const Attribute& attributes = *all->entries[position].value;
    return devices_.read(function, attributes.find("sdy.sharding"), attributes.find("mhlo.sharding"));
  }

  /// The shardings in the entry point's signature belong to the module, and those of others to their bodies.
  Values import_sharded_function(const OpReader& function, const syntax::Region& body, Scope& scope) {
    const bool is_entry = &function.syntax() == entry_;
    for (size_t i = 0; i < body.parameters.size(); ++i) {
      const std::vector<Annotation> annotations = annotations_of(function, "arg_attrs", i);
      if (annotations.size() == 1) devices_.of_values[body.parameters[i]] = annotations[0];
      Values& leaves = scope.bindings[body.parameters[i]];
      if (!is_entry) leaves = constrain(function, scope.builder, leaves, annotations);
    }
    Values results = import_ops(function, body, scope);
    if (is_entry) return results;
    results.clear();
    const SourceValues& returned = body.ops.back().operands;
    for (size_t i = 0; i < returned.size(); ++i) {
      const Values leaves = constrain(function, scope.builder, leaves_of(function, returned[i], scope),
                                      annotations_of(function, "res_attrs", i));
      results.insert(results.end(), leaves.begin(), leaves.end());
    }
    return results;
  }

  void describe_distribution(const syntax::Op& entry, ir::Module& module) {
    const OpReader function(entry, nowhere_, budget_);
    const auto describe = [&](std::string_view list, const SourceValues& values, const Values& leaves) {
      std::vector<std::optional<ir::Constraint>> constraints(leaves.size());
      for (size_t i = 0, leaf = 0; i < values.size(); ++i) {
        const std::vector<Annotation> annotations = annotations_of(function, list, i);
        for (size_t k = 0; k < type_of(values[i]).leaf_count(); ++k, ++leaf) {
          if (annotations.empty() || leaf >= leaves.size()) continue;
          constraints[leaf] = Devices::fit(function, annotations, k, module.main().type(leaves[leaf]));
        }
      }
      return constraints;
    };
    const syntax::Region& body = entry.regions[0];
    ir::Distribution distribution;
    distribution.grid = devices_.grid();
    distribution.parameters = describe("arg_attrs", body.parameters, module.main().parameters());
    distribution.results = describe("res_attrs", body.ops.back().operands, module.main().results());
    distribution.mesh_axes = devices_.mesh_axes();
    module.distribution = distribution.to_attributes();
  }

  void describe_signature(const syntax::Op& entry, ir::Module& module) {
    const OpReader function(entry, nowhere_, budget_);
    const SourceValues& parameters = entry.regions[0].parameters;
    const auto arguments = function.array("arg_attrs");
    int end = 0;
    for (size_t i = 0; i < std::min(arguments.size(), parameters.size()); ++i) {
      const int first = end;
      end += type_of(parameters[i]).leaf_count();
      if (const Attribute* alias = arguments[i].value->find("tf.aliasing_output")) {
        const int64_t result = function.to_integer(alias, "tf.aliasing_output");
        function.require(result >= 0 && result < std::ssize(module.main().results()), "argument ", i,
                         " is donated to result ", result, ", which does not exist");
        module.donations.push_back({first, static_cast<int>(result)});
      } else if (const Attribute* donor = arguments[i].value->find("jax.buffer_donor");
                 donor && function.to_integer(donor, "jax.buffer_donor")) {
        for (int leaf = first; leaf < end; ++leaf) module.donations.push_back({leaf});
      } else if (const Attribute* stable = arguments[i].value->find("ferrule.stable");
                 stable && function.to_integer(stable, "ferrule.stable")) {
        for (int leaf = first; leaf < end; ++leaf) module.stable_parameters.push_back(leaf);
      }
    }

    const auto& result_types = entry.find("function_type")->type->results;
    const auto results = function.array("res_attrs");
    end = 0;
    for (size_t i = 0; i < std::min(results.size(), result_types.size()); ++i) {
      const int first = end;
      end += result_types[i]->leaf_count();
      const Attribute* kind = results[i].value->find("mhlo.memory_kind");
      if (!kind) continue;
      module.result_memory_kinds.resize(module.main().results().size());
      for (int leaf = first; leaf < end; ++leaf) {
        module.result_memory_kinds[leaf] = function.to_text(kind, "mhlo.memory_kind");
      }
    }
  }

  /// A constant is built in each region that uses it, and only there.
  const Values& leaves_of(const OpReader& user, syntax::Value value, Scope& scope) {
    if (const auto found = scope.bindings.find(value); found != scope.bindings.end()) return found->second;
    user.require(constants_[value] != nullptr, "an operand is not defined before it");
    const OpReader constant(*constants_[value], scope.location, budget_);
    const Values built{build_constant(constant, scope.builder)};
    check_results(constant, result_types(constant), built, scope);
    return scope.bindings[value] = built;
  }

  /// The leaves of several values, after those already in `all`.
  Values look_up(const OpReader& user, const SourceValues& values, Scope& scope, Values all = {}) {
    all.reserve(all.size() + values.size());
    for (syntax::Value value : values) {
      const Values& leaves = leaves_of(user, value, scope);
      budget_.spend(leaves.size());
      all.insert(all.end(), leaves.begin(), leaves.end());
    }
    return all;
  }

  /// Shares out `leaves` among `values`.
  void bind(const OpReader& op, const SourceValues& values, const Values& leaves, Scope& scope) const {
    auto next = leaves.begin();
    for (syntax::Value value : values) {
      const std::ptrdiff_t count = type_of(value).leaf_count();
      op.require(count <= leaves.end() - next, "its operands, parameters and results do not correspond");
      scope.bindings[value].assign(next, next + count);
      next += count;
    }
    op.require(next == leaves.end(), "its operands, parameters and results do not correspond");
  }

  /// Imports a region's ops into `scope`, where its parameters are bound, and returns its results.
  Values import_ops(const OpReader& owner, const syntax::Region& region, Scope& scope) {
    const Nesting nesting(depth_);
    owner.require(
        !region.ops.empty() && (region.ops.back().name == "return" || region.ops.back().name == "sdy.return"),
        "expected its region to end in a return");
    for (size_t i = 0; i + 1 < region.ops.size(); ++i)
      import_op(OpReader(region.ops[i], scope.location, budget_), scope);
    return look_up(OpReader(region.ops.back(), scope.location, budget_), region.ops.back().operands, scope);
  }

  /// Builds `scope`'s region. Its parameters are those of the source, then the values captured from `outer`.
  ir::Region close_region(const OpReader& owner, const syntax::Region& source, Scope& scope,
                          const SourceValues& captures = {}, const Scope* outer = nullptr) {
    std::vector<Type> types;
    for (syntax::Value parameter : source.parameters) owner.flatten(type_of(parameter), types);
    Values parameters;
    for (Type& type : types) parameters.push_back(scope.region.add_parameter(std::move(type)));
    bind(owner, source.parameters, parameters, scope);
    for (syntax::Value capture : captures) {
      Values& leaves = scope.bindings[capture];
      for (ir::Value leaf : outer->bindings.at(capture)) {
        budget_.spend(1 + outer->region.type(leaf).rank());
        leaves.push_back(scope.region.add_parameter(outer->region.type(leaf)));
      }
    }
    if (devices_.is_partitioned() && owner.name() == "func") {
      scope.region.set_results(import_sharded_function(owner, source, scope));
    } else {
      scope.region.set_results(import_ops(owner, source, scope));
    }
    return std::move(scope.region);
  }

  /// The values of `scope`, constants aside, that the regions of an op use.
  SourceValues find_captures(const syntax::Op& op, const Scope& scope) const {
    SourceValues captures;
    if (op.regions.empty()) return captures;
    std::vector<const syntax::Op*> owners{&op};
    while (!owners.empty()) {
      const syntax::Op& owner = *owners.back();
      owners.pop_back();
      for (const syntax::Region& region : owner.regions) {
        for (const syntax::Op& inner : region.ops) {
          if (!inner.regions.empty()) owners.push_back(&inner);
          for (syntax::Value value : inner.operands) {
            if (!constants_[value] && scope.bindings.contains(value)) captures.push_back(value);
          }
        }
      }
    }
    std::ranges::sort(captures);
    captures.erase(std::unique(captures.begin(), captures.end()), captures.end());
    return captures;
  }

  /// Imports the regions of an op, and appends what they capture to its operands.
  void import_regions(SourceOp& op, Scope& scope, bool may_capture) {
    const SourceValues captures = find_captures(op.syntax(), scope);
    if (!may_capture && !captures.empty()) {
      op.unsupported("its region uses a value from outside, which is supported only for constants");
    }
    op.operands = look_up(op, captures, scope, std::move(op.operands));
    for (const syntax::Region& region : op.syntax().regions) {
      Scope inner(op.location());
      op.regions.push_back(close_region(op, region, inner, captures, &scope));
    }
  }

  std::vector<Type> result_types(const OpReader& op) const {
    std::vector<Type> types;
    for (syntax::Value result : op.syntax().results) op.flatten(type_of(result), types);
    return types;
  }

  static void check_results(const OpReader& op, const std::vector<Type>& declared, const Values& results,
                            const Scope& scope) {
    const auto type = [&](ir::Value value) -> const Type& { return scope.region.type(value); };
    if (std::ranges::equal(declared, results, {}, {}, type)) return;
    op.require(false, "expected the results to be ", scope.region.types(results), ", found ", declared);
  }

  void import_op(const OpReader& op, Scope& scope) {
    const Handler handler = find_handler(op);
    const syntax::Op& source = op.syntax();
    budget_.spend(1);
    if (handler.form == Form::Constant) {
      op.require(source.results.size() == 1, "expected one result");
      constants_[source.results[0]] = &source;
      return;
    }
    // A scalar constant stays one through casts and annotations, so that any region may use it.
    if (handler.form == Form::Identity && source.operands.size() == 1 && source.results.size() == 1 &&
        constants_[source.operands[0]] && type_of(source.results[0]).kind == syntax::Type::Kind::Tensor &&
        type_of(source.results[0]).dims.empty()) {
      constants_[source.results[0]] = constants_[source.operands[0]];
      return;
    }
    if (handler.form == Form::TupleMember) return import_tuple_member(op, scope);
    scope.builder.set_location(op.location());
    Values operands = look_up(op, source.operands, scope);
    Values results;
    // The first three may have builtin types, which are not read: sdy's ops work on those.
    if (handler.form == Form::Identity) {
      if (devices_.is_partitioned())
        operands = import_shardy_identity(op, devices_, scope.builder, std::move(operands));
      if (!source.results.empty()) results = std::move(operands);
    } else if (handler.form == Form::Manual && devices_.is_partitioned()) {
      results = import_manual(op, std::move(operands), scope);
    } else if (handler.form == Form::Inlined || handler.form == Form::Manual) {
      results = import_inlined(op, operands, scope);
    } else {
      SourceOp typed(op, program_, devices_, scope.builder);
      typed.operands = std::move(operands);
      typed.result_types = result_types(op);
      results = import_typed(handler, typed, scope);
      check_results(op, typed.result_types, results, scope);
      if (devices_.is_partitioned() && !is_sharding_call(op))
        results = constrain(op, scope.builder, std::move(results), devices_.read(op));
    }
    bind(op, source.results, results, scope);
  }

  Values import_inlined(const OpReader& op, const Values& operands, Scope& scope) {
    op.require(op.syntax().regions.size() == 1, "expected one region");
    const syntax::Region& body = op.syntax().regions[0];
    // A manual computation sees one shard of each value, which on one device is all of it.
    const auto require_whole = [&](const SourceValues& inner, const SourceValues& outer) {
      for (size_t i = 0; i < std::min(inner.size(), outer.size()); ++i) {
        op.require(type_of(inner[i]).dims == type_of(outer[i]).dims,
                   "it splits an array, but the program has one partition");
      }
    };
    if (op.name() == "sdy.manual_computation" && !body.ops.empty()) {
      require_whole(body.parameters, op.syntax().operands);
      require_whole(body.ops.back().operands, op.syntax().results);
    }
    // The region of an async_start may capture the operands instead.
    if (!body.parameters.empty()) bind(op, body.parameters, operands, scope);
    return import_ops(op, body, scope);
  }

  Values import_manual(const OpReader& op, Values operands, Scope& scope) {
    const syntax::Op& source = op.syntax();
    op.require(source.regions.size() == 1 && source.regions[0].parameters.size() == operands.size(),
               "expected one region, with a parameter for each operand");
    const syntax::Region& body = source.regions[0];
    const auto reshaped = [&](const Type& type, syntax::Value like) {
      budget_.spend(1 + type_of(like).dims.size());
      return type.with_dims(type_of(like).dims);
    };
    Scope inner(op.location());
    const std::vector<Type> operand_types = scope.region.types(operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      inner.bindings[body.parameters[i]] = {
          inner.region.add_parameter(reshaped(operand_types[i], body.parameters[i]))};
    }
    inner.region.set_results(import_ops(op, body, inner));
    std::vector<Type> types = inner.region.types(inner.region.results());
    op.require(types.size() == source.results.size(), "expected its region to return ", source.results.size(),
               " values");
    for (size_t i = 0; i < types.size(); ++i) types[i] = reshaped(types[i], source.results[i]);
    ir::Op manual{Opcode::Manual, std::move(operands), {}, devices_.read_manual(op, operand_types, types)};
    manual.regions.push_back(std::move(inner.region));
    return scope.builder.append(std::move(manual), std::move(types));
  }

  Values import_typed(const Handler& handler, SourceOp& op, Scope& scope) {
    switch (handler.form) {
      case Form::Call: return import_call(op, op.text("callee"), {});
      case Form::Composite: return import_composite(op);
      case Form::While: import_regions(op, scope, true); return op.emit(Opcode::While);
      case Form::Case:
        op.require_operands(1);
        import_regions(op, scope, true);
        return op.emit(Opcode::Case);
      case Form::If:
        op.require_operands(1);
        op.require(op.operand_type(0) == Type{ElementType::Bool, {}} && op.syntax().regions.size() == 2,
                   "expected a predicate of type i1[] and two branches");
        op.operands[0] = op.builder.convert(op.operands[0], ElementType::I32);
        import_regions(op, scope, true);
        std::swap(op.regions[0], op.regions[1]);
        return op.emit(Opcode::Case);
      default: break;
    }
    import_regions(op, scope, false);
    for (const syntax::Entry& name : op.array("called_computations")) {
      const syntax::Op& function = find_function(op, op.to_text(name.value, "called_computations"));
      op.regions.push_back(function_body(function, op.location()));
    }
    return handler.rule(op);
  }

  /// Copies no more than the member, so that taking a large tuple apart is linear.
  void import_tuple_member(const OpReader& op, Scope& scope) {
    const syntax::Op& source = op.syntax();
    op.require(source.operands.size() == 1 && source.results.size() == 1,
               "expected one operand and one result");
    const size_t first = op.leaf_offset(type_of(source.operands[0]), Dims{op.integer("index")});
    const Values& leaves = leaves_of(op, source.operands[0], scope);
    const std::vector<Type> types = result_types(op);
    op.require(first + types.size() <= leaves.size(), "the result is not a member of the tuple");
    const Values member(leaves.begin() + first, leaves.begin() + first + types.size());
    check_results(op, types, member, scope);
    bind(op, source.results, member, scope);
  }

  Values import_call(SourceOp& op, const std::string& callee, Attributes attributes) {
    require_function(find_function(op, callee), op.location());
    attributes.set(attr::callee, callee);
    return op.emit(Opcode::Call, std::move(attributes));
  }

  Values import_composite(SourceOp& op) {
    const std::string name = op.text("name");
    if (op.operands.size() == 1) {
      const ElementType element = op.operand_type(0).element;
      for (const Opcode real : {Opcode::Cosh, Opcode::Digamma, Opcode::Erf, Opcode::Lgamma, Opcode::Sinh}) {
        if (is_float(element) && name == cat("chlo.", real)) return op.emit(real);
      }
      if (name == "chlo.top_k" && !is_complex(element)) return op.emit(Opcode::TopK);
      if (name == "ferrule.exp2") return op.emit(Opcode::Exp2);
      if (name == "ferrule.log2") return op.emit(Opcode::Log2);
    }
    if (name == "ferrule.fma") return op.emit(Opcode::Fma);
    return import_call(op, op.text("decomposition"),
                       {{attr::composite, name}, {attr::arguments, op.dictionary("composite_attributes")}});
  }

  const syntax::Program& program_;
  std::unordered_map<std::string, const syntax::Op*> functions_;
  std::unordered_set<const syntax::Op*> required_;
  std::deque<Pending> pending_;
  /// For each source value, the constant that defines it, if that has been seen.
  std::vector<const syntax::Op*> constants_;
  const ir::Location nowhere_;
  Budget budget_;
  Devices devices_;
  const syntax::Op* entry_ = nullptr;
  int depth_ = 0;
};

}  // namespace

ir::Module import_program(const syntax::Program& program, const ir::Grid& grid) {
  return Importer(program, grid).run();
}

}  // namespace ferrule::stablehlo
