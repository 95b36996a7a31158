// Convolutions on oneDNN, which runs on Ferrule's pool and keeps its own process-wide cache of primitives.
#include <oneapi/dnnl/dnnl_threadpool.h>

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "base/type.h"
#include "runtime/cpu/calls.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/weight_gradient.h"
#include "runtime/interning.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

using Layout = dnnl::memory::desc;
constexpr auto kF32 = dnnl::memory::data_type::f32;

thread_local bool in_parallel_task = false;

class PoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  int get_num_threads() const override { return thread_count(); }
  bool get_in_parallel() const override { return in_parallel_task; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    runtime::parallel_for(count, 1, [&](int64_t begin, int64_t end) {
      const bool outer = std::exchange(in_parallel_task, true);
      for (int64_t index = begin; index < end; ++index) task(static_cast<int>(index), count);
      in_parallel_task = outer;
    });
  }
};

/// Never destroyed: executables may be released while the process exits.
const dnnl::engine& engine() {
  static const auto* const instance = [] {
    if (dnnl_version()->cpu_runtime != DNNL_RUNTIME_THREADPOOL) {
      fail(Code::FailedPrecondition,
           "the process has loaded a build of oneDNN without thread pool support; import ferrule first, or "
           "set "
           "FERRULE_DISABLE=libraries");
    }
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *instance;
}

[[noreturn]] void report(const dnnl::error& error) {
  fail(error.status == dnnl_out_of_memory ? Code::ResourceExhausted : Code::Unimplemented,
       "oneDNN: ", error.what());
}

/// A checked spec, in the terms of the forward convolution.
struct Problem {
  enum class Kind : uint8_t { Forward, BackwardData, BackwardWeights };

  Kind kind = Kind::Forward;
  /// Positions among the call's buffers.
  int source = 0;
  int weights = 1;
  int destination = 2;
  Layout source_layout;
  Layout weights_layout;
  Layout destination_layout;
  Dims strides;
  /// oneDNN counts the gaps between taps.
  Dims gaps;
  Dims low;
  Dims high;
};

Layout features_last(const Dims& dims) {
  const int64_t rank = dims.size();
  const Dims order = join({0, rank - 1}, sequence(1, rank - 1));
  return {pick(dims, order), kF32, pick(strides_of(dims), order)};
}

/// oneDNN orders the axes as [group?, destination feature, source feature, spatial...].
Layout weights_layout(const Dims& dims, int64_t groups) {
  const int64_t rank = dims.size();
  const Dims order = join({rank - 1, rank - 2}, sequence(0, rank - 2));
  Dims sizes = pick(dims, order);
  Dims strides = pick(strides_of(dims), order);
  if (groups == 1) return {sizes, kF32, strides};
  sizes[0] /= groups;
  return {join({groups}, sizes), kF32, join({sizes[0]}, strides)};
}

Problem read_problem(const CallSpec& spec) {
  require_counts(spec, 2, 1);
  Problem problem;
  const std::string& kind = spec.config.text("kind");
  if (kind == "BACKWARD_DATA") {
    problem = {Problem::Kind::BackwardData, 2, 1, 0};
  } else if (kind == "BACKWARD_WEIGHTS") {
    problem = {Problem::Kind::BackwardWeights, 0, 2, 1};
  } else {
    require(kind == "FORWARD", "unknown kind '", kind, "'");
  }
  const std::vector<Type> types{spec.operands[0], spec.operands[1], spec.results[0]};
  const int64_t rank = types[0].rank();
  for (const Type& type : types) {
    require(
        type.element == ElementType::F32 && type.rank() == rank && rank >= 3 && rank <= 5 && type.size() > 0,
        "expected f32 arrays with elements and of one rank, from 3 to 5, found ", types);
  }
  const auto setting = [&](const char* name, int64_t least) {
    const Dims& values = spec.config.dims(name);
    require(values.size() == rank - 2 && std::ranges::min(values) >= least &&
                std::ranges::max(values) < (1 << 30),
            "expected ", rank - 2, " ", name, " from ", least, " to 2^30, found ", values);
    return values;
  };
  problem.strides = setting("strides", 1);
  problem.gaps = setting("dilations", 1);
  problem.low = setting("low", 0);
  problem.high = setting("high", 0);

  const Dims& source = types[problem.source].dims;
  const Dims& weights = types[problem.weights].dims;
  const Dims& destination = types[problem.destination].dims;
  const int64_t groups = source.back() / weights[rank - 2];
  bool fits = source[0] == destination[0] && groups * weights[rank - 2] == source.back() &&
              weights.back() == destination.back() && weights.back() % groups == 0;
  for (int64_t axis = 0; fits && axis < rank - 2; ++axis) {
    const __int128_t room = source[axis + 1] + problem.low[axis] + problem.high[axis] -
                            (__int128_t{weights[axis] - 1} * problem.gaps[axis] + 1);
    fits = room >= 0 && room / problem.strides[axis] + 1 == destination[axis + 1];
    --problem.gaps[axis];
  }
  require(fits, "the source ", source, " and the weights ", weights, " do not give the destination ",
          destination);
  problem.source_layout = features_last(source);
  problem.weights_layout = weights_layout(weights, groups);
  problem.destination_layout = features_last(destination);
  return problem;
}

/// Lets oneDNN choose the layout of the weights.
dnnl::primitive_desc describe(const Problem& p) {
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const Layout any(p.weights_layout.get_dims(), kF32, dnnl::memory::format_tag::any);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const bool is_forward = p.kind == Problem::Kind::Forward;
  dnnl::convolution_forward::primitive_desc forward(
      engine(), is_forward ? dnnl::prop_kind::forward_inference : dnnl::prop_kind::forward_training, kDirect,
      p.source_layout, any, p.destination_layout, p.strides, p.gaps, p.low, p.high, attributes);
  if (is_forward) return forward;
  if (p.kind == Problem::Kind::BackwardData) {
    return dnnl::convolution_backward_data::primitive_desc(engine(), kDirect, p.source_layout, any,
                                                           p.destination_layout, p.strides, p.gaps, p.low,
                                                           p.high, forward, attributes);
  }
  return dnnl::convolution_backward_weights::primitive_desc(engine(), kDirect, p.source_layout, any,
                                                            p.destination_layout, p.strides, p.gaps, p.low,
                                                            p.high, forward, attributes);
}

class Convolution final : public LibraryCall {
 public:
  Convolution(Problem problem, const dnnl::primitive_desc& description, bool constant_weights)
      : problem_(std::move(problem)) {
    primitive_ = dnnl::primitive(description);
    scratchpad_layout_ = description.scratchpad_desc();
    packed_layout_ = makes_weights() ? description.diff_weights_desc(0) : description.weights_desc(0);
    if (packed_layout_ == problem_.weights_layout) return;
    const Layout& from = makes_weights() ? packed_layout_ : problem_.weights_layout;
    const Layout& to = makes_weights() ? problem_.weights_layout : packed_layout_;
    reorder_ = dnnl::reorder(dnnl::reorder::primitive_desc(engine(), from, engine(), to));
    keeps_weights_ = constant_weights && !makes_weights();
  }

  void run(void* const* buffers) const override {
    try {
      execute(buffers);
    } catch (const dnnl::error& error) {
      report(error);
    }
  }

 private:
  bool makes_weights() const { return problem_.kind == Problem::Kind::BackwardWeights; }

  void execute(void* const* buffers) const {
    PoolAdapter pool;
    const dnnl::stream stream = dnnl::threadpool_interop::make_stream(engine(), &pool);
    const Scratch scratchpad(scratchpad_layout_.get_size());
    const auto packed_bytes = static_cast<int64_t>(packed_layout_.get_size());
    const Scratch packing(reorder_ && !keeps_weights_ ? packed_bytes : 0);
    dnnl::memory plain(problem_.weights_layout, engine(), buffers[problem_.weights]);
    dnnl::memory packed = reorder_ ? dnnl::memory(packed_layout_, engine(), packing.data()) : plain;

    if (keeps_weights_) {
      std::call_once(packed_once_, [&] {
        auto storage = std::make_shared<Storage>(packed_bytes);
        packed.set_data_handle(storage->data());
        reorder_.execute(stream, plain, packed);
        kept_weights_ = intern(std::move(storage), packed_bytes);
      });
      packed.set_data_handle(kept_weights_->data());
    } else if (reorder_ && !makes_weights()) {
      reorder_.execute(stream, plain, packed);
    }
    primitive_.execute(stream,
                       {{problem_.kind == Problem::Kind::BackwardData ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
                         {problem_.source_layout, engine(), buffers[problem_.source]}},
                        {makes_weights() ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, packed},
                        {problem_.kind == Problem::Kind::Forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
                         {problem_.destination_layout, engine(), buffers[problem_.destination]}},
                        {DNNL_ARG_SCRATCHPAD, {scratchpad_layout_, engine(), scratchpad.data()}}});
    if (reorder_ && makes_weights()) reorder_.execute(stream, packed, plain);
  }

  Problem problem_;
  dnnl::primitive primitive_;
  Layout scratchpad_layout_;
  Layout packed_layout_;
  /// Between the call's layout of the weights and oneDNN's; empty where they agree.
  dnnl::reorder reorder_;
  /// Constant weights are packed by the first run.
  bool keeps_weights_ = false;
  mutable std::shared_ptr<Storage> kept_weights_;
  mutable std::once_flag packed_once_;
};

}  // namespace

CallPointer make_convolution(const CallSpec& spec) {
  try {
    Problem problem = read_problem(spec);
    engine();
    // Primitives divide their work for this many threads. The setting belongs to the calling thread.
    dnnl_threadpool_interop_set_max_concurrency(thread_count());
    const dnnl::primitive_desc description = describe(problem);
    // oneDNN's last resort is its reference implementation, a scalar loop.
    if (problem.kind == Problem::Kind::BackwardWeights &&
        std::string_view(description.impl_info_str()).starts_with("ref")) {
      return make_weight_gradient(spec);
    }
    return std::make_unique<Convolution>(std::move(problem), description,
                                         spec.constant_operands.size() > 1 && spec.constant_operands[1]);
  } catch (const dnnl::error& error) {
    report(error);
  }
}

}  // namespace ferrule::runtime::cpu
