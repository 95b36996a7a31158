// Drives a plan from the host.
#include <algorithm>

#include "exec/gpu/sized_call.h"
#include "exec/gpu/stretch.h"
#include "runtime/interrupt.h"

namespace ferrule::exec {
namespace {

using plan::Step;

/// A caller that feeds results back in, or a loop that trades buffers, comes back to a few sets of addresses.
constexpr size_t kMostRecordings = 8;

}  // namespace

class GpuExecutable::Execution {
 public:
  Execution(const GpuExecutable& executable, std::span<void* const> buffers, const runtime::Storage& arena,
            runtime::HostChannels* host)
      : executable_(executable),
        plan_(executable.plan_.plan),
        gpu_(*executable.gpu_),
        host_(host),
        registration_(executable.calls_host_) {
    for (const plan::PlannedBuffer& buffer : plan_.buffers) {
      switch (buffer.space) {
        case plan::PlannedBuffer::Argument: addresses_.push_back(buffers[buffer.index]); break;
        case plan::PlannedBuffer::Result:
          addresses_.push_back(buffers[plan_.argument_count + buffer.index]);
          break;
        case plan::PlannedBuffer::Constant:
          addresses_.push_back(executable.constants_[buffer.index]->data());
          break;
        case plan::PlannedBuffer::Scratch:
        case plan::PlannedBuffer::Arena: addresses_.push_back(arena.data() + buffer.index); break;
      }
    }
    if (!executable.calls_with_sizes_) return;
    sizes_.resize(plan_.buffers[0].bytes / sizeof(int32_t));
    gpu_.download(sizes_.data(), addresses_[0], plan_.buffers[0].bytes);
  }

  void run(const Stretches& stretches) {
    for (const Stretch& stretch : stretches) {
      const Step& first = stretch.steps[0];
      if (first.kind == Step::While) {
        loop(first, stretch.bodies);
      } else if (first.kind == Step::Case) {
        run(stretch.bodies[std::min<size_t>(fetch<uint32_t>(first.buffers[0]), stretch.bodies.size() - 1)]);
      } else if (first.kind == Step::Call && executable_.fallbacks_[first.index]) {
        run_on_cpu(first);
      } else if (const auto graph = find_graph(stretch)) {
        graph->run(nullptr);
      } else {
        enqueue(stretch.steps);
      }
    }
  }

 private:
  template <typename T>
  T fetch(plan::BufferId buffer) {
    T value{};
    gpu_.download(&value, addresses_[buffer], sizeof value);
    return value;
  }

  void loop(const Step& step, const std::vector<Stretches>& bodies) {
    const auto goes_on = [&](int64_t trip) {
      if (step.trips >= 0) return trip < step.trips;
      run(bodies[0]);
      return fetch<uint8_t>(step.buffers[0]) != 0;
    };
    const auto trade = [&] {
      for (size_t i = 1; i < step.buffers.size(); i += 2)
        std::swap(addresses_[step.buffers[i]], addresses_[step.buffers[i + 1]]);
    };
    int64_t trip = 0;
    for (; goes_on(trip); ++trip) {
      if (__atomic_load_n(registration_.interrupted(), __ATOMIC_RELAXED) != 0)
        fail(Code::Cancelled, executable_.name_, " was interrupted");
      run(bodies[1]);
      trade();
    }
    if (trip % 2 == 0) return;
    trade();
    for (size_t i = 1; i < step.buffers.size(); i += 2) copy(step.buffers[i + 1], step.buffers[i]);
  }

  void copy(plan::BufferId from, plan::BufferId to) {
    gpu_.copy(addresses_[to], addresses_[from], plan_.buffers[from].bytes);
  }

  void enqueue(std::span<const Step> steps) {
    for (const Step& step : steps) {
      if (step.kind == Step::Copy) {
        copy(step.buffers[0], step.buffers[1]);
        continue;
      }
      table_.clear();
      for (const plan::BufferId buffer : step.buffers) table_.push_back(addresses_[buffer]);
      step.kind == Step::Launch ? executable_.kernels_[step.index]->run(table_.data())
                                : executable_.library_calls_[step.index]->run(table_, sizes_);
    }
  }

  /// Null where the steps are better put on the stream one by one.
  std::shared_ptr<const runtime::LibraryCall> find_graph(const Stretch& stretch) {
    if (!stretch.recordings) return nullptr;
    std::vector<void*> addresses;
    for (const Step& step : stretch.steps) {
      for (const plan::BufferId buffer : step.buffers) addresses.push_back(addresses_[buffer]);
    }
    const std::lock_guard lock(stretch.recordings->mutex);
    std::list<Stretch::Recording>& list = stretch.recordings->list;
    const auto known = std::ranges::find_if(list, [&](const Stretch::Recording& recording) {
      return recording.addresses == addresses && recording.sizes == sizes_;
    });
    if (known == list.end()) {
      if (list.size() == kMostRecordings) list.pop_back();
      list.push_front({std::move(addresses), sizes_});
      return nullptr;
    }
    list.splice(list.begin(), list, known);
    // Another library can spoil a recording, as by waiting for the whole GPU. The steps still run without
    // one.
    if (!std::exchange(known->was_tried, true))
      runtime::outcome_of([&] { known->graph = gpu_.record([&] { enqueue(stretch.steps); }); });
    return known->graph;
  }

  void run_on_cpu(const Step& step) {
    const Executable& part = *executable_.fallbacks_[step.index];
    std::vector<Tensor> arguments;
    for (const Type& type : part.program().parameters) {
      const void* from = addresses_[step.buffers[arguments.size()]];
      gpu_.download(arguments.emplace_back(type).data(), from, type.bytes());
    }
    size_t position = arguments.size();
    for (const Tensor& result : part.run(arguments, host_))
      gpu_.upload(addresses_[step.buffers[position++]], result.data(), result.type().bytes());
  }

  const GpuExecutable& executable_;
  const plan::Plan& plan_;
  runtime::gpu::Gpu& gpu_;
  runtime::HostChannels* const host_;
  const runtime::RunningProgram registration_;
  /// By buffer.
  std::vector<void*> addresses_;
  std::vector<void*> table_;
  /// The first argument, if a library call needs it.
  std::vector<int32_t> sizes_;
};

void GpuExecutable::run(std::span<void* const> buffers, const runtime::Storage& arena,
                        runtime::HostChannels* host) const {
  Execution(*this, buffers, arena, host).run(stretches_);
}

}  // namespace ferrule::exec
