#include <algorithm>
#include <map>
#include <set>

#include "plan/plan.h"

namespace ferrule::plan {
namespace {

/// When each buffer is first and last live, counting steps in the order in which they stand.
class Lifetimes {
 public:
  struct Span {
    int first = -1;
    int last = -1;
  };

  explicit Lifetimes(const Plan& plan) : spans(plan.buffers.size()) {
    walk(plan.steps);
    for (const PlannedBuffer& buffer : plan.buffers) {
      if (buffer.address_cell >= 0) spans[buffer.address_cell] = {0, now_};
    }
  }

  std::vector<Span> spans;

 private:
  struct OpenLoop {
    int start = 0;
    /// Made before the loop and used inside, so needed in every trip.
    std::vector<BufferId> outer_buffers;
  };

  void use(BufferId buffer) {
    Span& span = spans[buffer];
    if (span.first < 0) span.first = now_;
    span.last = now_;
    const auto loop = std::ranges::upper_bound(loops_, span.first, {}, &OpenLoop::start);
    if (loop != loops_.end()) loop->outer_buffers.push_back(buffer);
  }

  void walk(const Steps& steps) {
    for (const Step& step : steps) {
      ++now_;
      for (BufferId buffer : step.buffers) use(buffer);
      for (BufferId buffer : step.filled) use(buffer);
      if (step.kind == Step::While) loops_.push_back({++now_});
      for (const Steps& body : step.bodies) walk(body);
      if (step.kind != Step::While) continue;
      for (BufferId buffer : step.buffers) use(buffer);
      for (BufferId buffer : loops_.back().outer_buffers) spans[buffer].last = now_;
      loops_.pop_back();
    }
  }

  int now_ = 0;
  std::vector<OpenLoop> loops_;
};

/// Best fit, over a space that grows at its end.
class Allocator {
 public:
  int64_t size() const { return size_; }

  int64_t allocate(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      take(offset);
      if (size > bytes) give(offset + bytes, size - bytes);
      return offset;
    }
    int64_t offset = size_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_)
      take(offset = gaps_.rbegin()->first);
    if (__builtin_add_overflow(offset, bytes, &size_))
      fail(Code::ResourceExhausted, "the program's temporary arrays overflow 64 bits");
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += take(offset + bytes);
    if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
      const auto [start, length] = *std::prev(after);
      if (start + length == offset) {
        offset = start;
        bytes += take(start);
      }
    }
    give(offset, bytes);
  }

 private:
  void give(int64_t offset, int64_t bytes) {
    gaps_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  int64_t take(int64_t offset) {
    const int64_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> gaps_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

}  // namespace

void assign_offsets(Plan& plan) {
  constexpr int64_t kAlignment = 64;
  const Lifetimes lifetimes(plan);
  // (time, whether it is a release, buffer)
  std::vector<std::tuple<int, bool, BufferId>> events;
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    const auto [first, last] = lifetimes.spans[id];
    if (!plan.buffers[id].is_temporary() || plan.buffers[id].bytes == 0 || first < 0) continue;
    events.emplace_back(first, false, id);
    events.emplace_back(last, true, id);
  }
  std::ranges::sort(events);
  Allocator arena;
  Allocator scratch;
  for (const auto& [time, is_release, id] : events) {
    PlannedBuffer& buffer = plan.buffers[id];
    Allocator& allocator = buffer.space == PlannedBuffer::Arena ? arena : scratch;
    const int64_t bytes = ((buffer.bytes - 1) / kAlignment + 1) * kAlignment;
    if (is_release) {
      allocator.release(buffer.index, bytes);
    } else {
      buffer.index = allocator.allocate(bytes);
    }
  }
  plan.arena_bytes = arena.size();
  plan.scratch_bytes = scratch.size();
}

}  // namespace ferrule::plan
