#include "runtime/thread.h"

#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/spare_memory.h"
#include "runtime/openmp.h"

namespace ferrule::runtime {

Thread::Thread(const char* name, std::function<void()> body) {
  // Callbacks into the host may run here.
  constexpr size_t kStackBytes = size_t{16} << 20;
  struct Start {
    const char* name;
    std::function<void()> body;
  };
  const auto root = [](void* argument) noexcept -> void* {
    const std::unique_ptr<Start> start(static_cast<Start*>(argument));
    pthread_setname_np(pthread_self(), start->name);
    start->body();
    return nullptr;
  };
  auto* start = new Start{name, std::move(body)};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  int error = 0;
  allocate_with_spare([&] { return (error = pthread_create(&handle_, &attributes, root, start)) == 0; });
  pthread_attr_destroy(&attributes);
  if (error != 0) {
    delete start;
    fail(Code::ResourceExhausted, "cannot start a thread: ", std::generic_category().message(error));
  }
  release_from_openmp_binding(handle_);
}

Thread::~Thread() {
  if (pthread_equal(handle_, pthread_self())) {
    pthread_detach(handle_);
  } else {
    pthread_join(handle_, nullptr);
  }
}

}  // namespace ferrule::runtime
