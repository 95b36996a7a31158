// Compares random programs under random shardings with the reference evaluator on one device.
// FERRULE_SEEDS=1000:5000 gives the seeds to try.
#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "compiler/compile.h"
#include "compiler/random/program.h"
#include "compiler/ranks.h"
#include "eval/evaluate.h"
#include "ir/verify.h"
#include "passes/rewrite.h"

namespace ferrule::testing {
namespace {

using namespace ir;

/// Draws shardings from a mesh, and now and then from one with its devices in another order.
class Sharder {
 public:
  explicit Sharder(uint64_t seed) : random_(seed) {
    const Dims meshes[] = {{2}, {2, 2}, {2, 3}, {2, 2, 2}};
    mesh_ = meshes[below(std::size(meshes))];
  }

  void distribute(Module& module) {
    for (Function& function : module.functions) function.body = constrain(std::move(function.body));
    Distribution distribution;
    distribution.grid.partitions = product(mesh_);
    const Region& main = module.main();
    for (const Type& type : main.types(main.parameters()))
      distribution.parameters.emplace_back(draw(type, false));
    for (const Type& type : main.types(main.results())) distribution.results.emplace_back(draw(type, false));
    module.distribution = distribution.to_attributes();
  }

 private:
  int64_t below(size_t count) { return static_cast<int64_t>(random_() % count); }

  Dims shuffled(Dims values) {
    for (size_t i = values.size(); i > 1; --i) std::swap(values[i - 1], values[below(i)]);
    return values;
  }

  Constraint draw(const Type& type, bool may_be_unreduced) {
    Constraint constraint{Sharding(type.rank())};
    Sharding& sharding = constraint.sharding;
    Dims positions = sequence(0, product(mesh_));
    if (below(8) == 0) positions = shuffled(positions);
    for (const int64_t mesh_axis : shuffled(sequence(0, std::ssize(mesh_)))) {
      Dims parts = positions;
      for (int64_t& part : parts) part = part / strides_of(mesh_)[mesh_axis] % mesh_[mesh_axis];
      const Split split(parts);
      if (may_be_unreduced && below(8) == 0) {
        sharding.unreduced = sharding.unreduced * split;
        continue;
      }
      // Mostly an axis that it divides, where there is one.
      for (const int64_t axis : shuffled(sequence(0, type.rank()))) {
        const bool divides = type.dims[axis] % (sharding.dims[axis].count() * split.count()) == 0;
        if (below(8) >= (divides ? 7 : 1)) continue;
        sharding.dims[axis] = sharding.dims[axis] * split;
        break;
      }
    }
    if (below(4) == 0) constraint.open = sequence(0, type.rank());
    return constraint;
  }

  Region constrain(Region region) {
    return passes::rewrite(std::move(region), [&](Builder& b, Op& op, const passes::Types&) {
      for (Value& operand : op.operands) {
        const Type type = b.type(operand);
        if (type.rank() == 0 || below(is_elementwise(op.opcode) ? 6 : 2) != 0) continue;
        operand = b.add(Opcode::Shard, {operand}, type, {{attr::sharding, to_attributes(draw(type, true))}});
      }
      return passes::Replacement();
    });
  }

  std::mt19937_64 random_;
  Dims mesh_;
};

/// Padded with zeros where the tiles are uneven.
Tensor share_of(const Tensor& whole, const compiler::Tiling& tiling, int64_t partition, const Type& type) {
  const int64_t tile =
      (std::ranges::find(tiling.partitions, partition) - tiling.partitions.begin()) / tiling.copies;
  const Dims tile_strides = strides_of(tiling.tiles);
  const Dims strides = strides_of(type.dims);
  const int64_t width = byte_width(type.element);
  Tensor share(type);
  for (int64_t at = 0; at < type.size(); ++at) {
    int64_t source = 0;
    bool is_inside = true;
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      const int64_t index = tile / tile_strides[axis] % tiling.tiles[axis] * type.dims[axis] +
                            at / strides[axis] % type.dims[axis];
      is_inside &= index < whole.type().dims[axis];
      source = source * whole.type().dims[axis] + index;
    }
    if (is_inside) std::memcpy(share.data() + at * width, whole.data() + source * width, width);
  }
  return share;
}

std::vector<Tensor> shares_of(const std::vector<Tensor>& wholes, const std::vector<compiler::Tiling>& tilings,
                              int64_t partition, const std::vector<Type>& types) {
  std::vector<Tensor> shares;
  for (size_t i = 0; i < wholes.size(); ++i)
    shares.push_back(share_of(wholes[i], tilings[i], partition, types[i]));
  return shares;
}

/// Empty where every device has its share of the expected results.
std::string fault(const Example& example, const std::vector<Tensor>& expected) try {
  const passes::OpenShardings open{{true}, {true}};
  verify(example.module);
  verify(passes::partition(example.module, open).module);
  const Options options = Options::from_environment();
  const compiler::Compiled compiled = compiler::compile(example.module, options, open);
  const auto loaded = compiler::load(compiled, options);
  const exec::Executable& executable = *loaded;
  std::vector<Rank> ranks;
  for (int64_t rank = 0; rank < compiled.devices.grid.size(); ++rank)
    ranks.push_back(
        {&executable, shares_of(example.arguments, compiled.parameter_tilings, rank, compiled.parameters)});
  for (int64_t rank = 0; const std::vector<Tensor>& results : run_ranks(ranks)) {
    const std::string found =
        difference(results, shares_of(expected, compiled.result_tilings, rank, compiled.results));
    if (!found.empty()) return cat("device ", rank, ": ", found);
    ++rank;
  }
  return {};
} catch (const Error& error) {
  return error.what();
}

TEST(RandomShardings, ChangeNoResult) {
  for (const int64_t seed : seeds(60)) {
    Example example = random_example(seed);
    const std::vector<Tensor> expected = eval::evaluate(example.module, example.arguments);
    Sharder(seed).distribute(example.module);
    EXPECT_EQ(fault(example, expected), "") << "seed " << seed;
  }
}

}  // namespace
}  // namespace ferrule::testing
