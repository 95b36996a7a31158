#include "sizes/general.h"

#include <algorithm>

#include "ir/verify.h"
#include "sizes/writer.h"

namespace ferrule::sizes {
namespace {

using namespace ir;

/// Each compile that is spared is worth some memory, most of which small calls never touch. The first of
/// these that stays within the next two limits is taken, or else the last.
constexpr double kGrowths[] = {16, 8, 4, 2, 1.25};
constexpr double kFreeBytes = 64 << 20;
constexpr double kMostMemoryGrowth = 4;
/// Where time follows the capacity too.
constexpr double kFullWorkGrowth = 2;

/// The parameters and results that vary, and the largest other array that does.
double varying_bytes(const Writing& writing, const std::function<int64_t(int64_t)>& value_of) {
  const Pattern& pattern = writing.pattern;
  const auto bytes = [&](const Type& type) {
    double size = has_symbols(type.dims) ? byte_width(type.element) : 0;
    for (const int64_t extent : type.dims) size *= static_cast<double>(value_of(extent));
    return size;
  };
  double largest = 0;
  const auto visit = [&](const auto& self, const Region& region) -> void {
    for (const Op& op : region.ops()) {
      for (const Region& inner : op.regions) self(self, inner);
      if (op.opcode == Opcode::Call && !Writer::is_attention(region, op, writing.device))
        self(self, pattern.module.function(op.attributes[attr::callee]).body);
      for (const Value result : op.results) largest = std::max(largest, bytes(region.type(result)));
    }
  };
  const Region& main = pattern.module.main();
  visit(visit, main);
  for (const Value value : main.parameters()) largest += bytes(main.type(value));
  for (const Value value : main.results()) largest += bytes(main.type(value));
  return largest;
}

Module write_module(Writing& writing) {
  const Pattern& pattern = writing.pattern;
  const Region& source = pattern.module.main();
  Region main;
  const auto add_parameter = [&](const Type& type) {
    return main.add_parameter(type.with_dims(writing.capacities.of(type.dims)));
  };
  Values shared{main.add_parameter({ElementType::I32, {std::ssize(pattern.symbols)}})};
  Values arguments;
  for (const Value parameter : source.parameters())
    arguments.push_back(add_parameter(source.type(parameter)));
  for (const Type& constant : pattern.constants) shared.push_back(add_parameter(constant));
  writing.main = &main;
  Writer writer(main, writing, shared);
  const bool is_dense = writing.device == Device::Gpu;
  for (size_t i = 0; i < arguments.size() && is_dense; ++i)
    arguments[i] = spread_out(writer, {arguments[i], source.type(source.parameters()[i]).dims});
  Values results = writer.write(source, arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    // One box at least shows that the program has sizes.
    const Dims& dims = source.type(source.results()[i]).dims;
    if (i == 0 || has_symbols(dims))
      results[i] = is_dense ? close_up(writer, {results[i], dims}) : writer.boxed({results[i], dims});
  }
  results.insert(results.end(), writing.doubts.begin(), writing.doubts.end());
  main.set_results(std::move(results));
  Module module{.name = pattern.module.name,
                .functions = {{"main", std::move(main)}},
                .stable_parameters = pattern.module.stable_parameters,
                .is_eager = pattern.module.is_eager};
  for (int& parameter : module.stable_parameters) ++parameter;
  return module;
}

GeneralProgram finish(Module module, Capacities& capacities) {
  try {
    verify(module);
  } catch (const Error& error) {
    if (error.code() != Code::InvalidArgument) throw;
    fail(Code::Internal, "internal error: a general program is wrong: ", error.what());
  }
  return {std::move(module), std::move(capacities.premises())};
}

}  // namespace

bool Premises::hold_for(const Match& match) const {
  const auto product_of = [&](Dims extents) {
    for (int64_t& extent : extents) extent = match[extent];
    return product(extents);
  };
  return std::ranges::all_of(match.symbols, [](int64_t value) { return std::abs(value) <= INT32_MAX; }) &&
         std::ranges::all_of(ranges,
                             [&](const auto& range) {
                               return match[range.first] >= range.second.first &&
                                      match[range.first] <= range.second.second;
                             }) &&
         std::ranges::all_of(equal_products, [&](const auto& pair) {
           return product_of(pair.first) == product_of(pair.second);
         });
}

GeneralProgram generalise(const Pattern& pattern, size_t seen_count, Device device) {
  if (pattern.symbols.empty()) fail(Code::Unimplemented, "it depends on other values than sizes");
  double most_growth = kGrowths[0];
  for (const double growth : kGrowths) {
    if (growth > most_growth) continue;
    Writing writing{pattern, {pattern, seen_count, growth}, device};
    Capacities& capacities = writing.capacities;
    const bool is_last = growth == std::end(kGrowths)[-1];
    const double allowed =
        std::max(kFreeBytes,
                 kMostMemoryGrowth * varying_bytes(writing, [&](int64_t n) { return capacities.seen(n); }));
    // The ops may need more than this, but seldom much less.
    if (!is_last && varying_bytes(writing, [&](int64_t n) { return capacities.grown(n); }) > 2 * allowed)
      continue;
    Module module = write_module(writing);
    if (writing.has_full_work) most_growth = kFullWorkGrowth;
    if (!is_last && (growth > most_growth ||
                     varying_bytes(writing, [&](int64_t n) { return capacities.of(n); }) > allowed))
      continue;
    return finish(std::move(module), capacities);
  }
  fail(Code::Internal, "internal error: no growth was chosen");
}

GeneralProgram generalise_within(const Pattern& pattern) {
  if (pattern.symbols.empty()) fail(Code::Unimplemented, "it depends on other values than sizes");
  Writing writing{pattern, {pattern, pattern.sample_count, 1}};
  return finish(write_module(writing), writing.capacities);
}

Tensor sizes_of(const Match& match) {
  Tensor sizes(Type{ElementType::I32, {std::ssize(match.symbols)}});
  std::ranges::copy(match.symbols, sizes.elements<int32_t>().begin());
  return sizes;
}

}  // namespace ferrule::sizes
