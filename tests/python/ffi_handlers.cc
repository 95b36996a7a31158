// Handlers for test_ffi.py, written as a user would, against the headers that come with jaxlib.
#include <algorithm>
#include <memory>
#include <string_view>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

using Floats = ffi::Buffer<ffi::F32>;
using FloatsOut = ffi::ResultBuffer<ffi::F32>;

struct Counter {
  static inline ffi::TypeId id = {};
  static inline int alive = 0;

  explicit Counter(int32_t start) : value(start) { ++alive; }
  ~Counter() { --alive; }

  int32_t value;
};

XLA_FFI_DEFINE_HANDLER_SYMBOL(affine,
                              ([](Floats x, FloatsOut y, float scale, ffi::Span<const int32_t> shifts,
                                  std::string_view mode, ffi::Dictionary extra) {
                                if (mode != "plain")
                                  return ffi::Error::InvalidArgument("the mode is not plain");
                                for (size_t i = 0; i < x.element_count(); ++i) {
                                  y->typed_data()[i] = x.typed_data()[i] * scale + shifts[i % shifts.size()];
                                  if (*extra.get<bool>("negate")) y->typed_data()[i] *= -1;
                                }
                                return ffi::Error::Success();
                              }),
                              ffi::Ffi::Bind()
                                  .Arg<Floats>()
                                  .Ret<Floats>()
                                  .Attr<float>("scale")
                                  .Attr<ffi::Span<const int32_t>>("shifts")
                                  .Attr<std::string_view>("mode")
                                  .Attr<ffi::Dictionary>("extra"));

// Gives the elements in memory order and then the first extent, from another thread.
XLA_FFI_DEFINE_HANDLER_SYMBOL(flatten, ([](Floats x, FloatsOut y) {
                                ffi::Promise promise;
                                ffi::Future future(promise);
                                std::thread([=]() mutable {
                                  *std::copy_n(x.typed_data(), x.element_count(), y->typed_data()) =
                                      x.dimensions()[0];
                                  promise.SetAvailable();
                                }).detach();
                                return future;
                              }),
                              ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(counter_instantiate,
                              ([](int32_t start) -> ffi::ErrorOr<std::unique_ptr<Counter>> {
                                return std::make_unique<Counter>(start);
                              }),
                              ffi::Ffi::BindInstantiate().Attr<int32_t>("start"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(counter_execute, ([](Counter* counter, ffi::ResultBuffer<ffi::S32> next) {
                                *next->typed_data() = counter->value++;
                                return ffi::Error::Success();
                              }),
                              ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<ffi::Buffer<ffi::S32>>());

extern "C" {
ffi::TypeId* counter_type_id = &Counter::id;
ffi::TypeInfo counter_type_info = ffi::MakeTypeInfo<Counter>();
int* counters_alive = &Counter::alive;
}
