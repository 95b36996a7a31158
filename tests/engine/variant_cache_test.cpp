// Runs on the plugin that FERRULE_PJRT_LIBRARY names.
#include "engine/variant_cache.h"

#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "base/error.h"

namespace ferrule::engine {
namespace {

using aten::Datum;

/// Negates a vector, with more ops for each size unless `is_regular_`. Its size also decides what else
/// the source does.
class Variants : public testing::Test {
 protected:
  static constexpr int64_t kRefused = 100;
  static constexpr int64_t kBroken = 101;
  static constexpr int64_t kMalformed = 102;
  static constexpr int64_t kSlow = 103;

  bool negates(int64_t size) {
    const Dims ones(size, 1);
    const Datum argument{aten::Strided{Tensor({ElementType::I64, {size}}, ones.data())}};
    const std::vector<Datum> results = cache_.run({&argument, 1});
    return std::ranges::equal(std::get<aten::Strided>(results.at(0).value).memory.elements<int64_t>(),
                              Dims(size, -1));
  }

  /// Whether it throws, but no Refusal.
  bool fails(int64_t size) {
    try {
      negates(size);
    } catch (const Error& error) {
      return dynamic_cast<const Refusal*>(&error) == nullptr;
    }
    return false;
  }

  Specialisation write(SegmentArguments arguments) {
    ++writes_;
    const Type type = std::get<aten::Strided>(arguments[0].value).memory.type();
    const int64_t size = type.dims[0];
    if (size == kRefused) throw Refusal(Code::Unimplemented, "not this size");
    ensure(size != kBroken, "the source works");
    if (size == slow_size_ && !has_been_slow_.exchange(true)) {
      started_.count_down();
      may_finish_.wait();
    }
    const std::string t = cat("tensor<", size, "xi64>");
    std::string ops = size == kMalformed ? "%y0 = stablehlo.negate %z : " : "%y0 = stablehlo.negate %x : ";
    ops.insert(0, blanks_, ' ');
    const int64_t more = is_regular_ ? 0 : 2 * size;
    for (int64_t i = 0; i < more; ++i) ops += cat(t, "\n%y", i + 1, " = stablehlo.negate %y", i, " : ");
    return {cat("func.func @main(%x: ", t, ") -> ", t, " {\n", ops, t, "\nreturn %y", more, " : ", t, "\n}"),
            {{false, 0}},
            {{aten::Conversion::Result::Kind::Tensor}},
            {type}};
  }

  bool is_regular_ = false;
  size_t blanks_ = 0;
  int64_t slow_size_ = kSlow;
  std::atomic<bool> has_been_slow_ = false;
  std::atomic<int> writes_ = 0;
  std::latch started_{1};
  std::latch may_finish_{1};
  Accelerator accelerator_{client_options({}), {}};
  VariantCache cache_{accelerator_, [this](SegmentArguments arguments) { return write(arguments); }, 2};
};

TEST_F(Variants, DropTheOneThatWasUnusedTheLongest) {
  for (const int64_t size : {1, 2, 1, 3, 1}) EXPECT_TRUE(negates(size));
  EXPECT_EQ(cache_.compilations(), 3);
  EXPECT_TRUE(negates(2));
  EXPECT_EQ(cache_.compilations(), 4);
}

TEST_F(Variants, ServeUnseenSizesWithOneGeneralVariant) {
  is_regular_ = true;
  for (const int64_t size : {5, 9, 1, 40, 77, 5}) EXPECT_TRUE(negates(size));
  EXPECT_EQ(cache_.compilations(), 2);
  EXPECT_TRUE(negates(5000));
  EXPECT_EQ(cache_.compilations(), 3);
  EXPECT_THROW(negates(kRefused), Refusal);
}

TEST_F(Variants, KeepNoTextForEachSize) {
  const auto heap_bytes = [] {
    const auto heap = mallinfo();
    return heap.uordblks + heap.hblkhd;
  };
  is_regular_ = true;
  blanks_ = size_t{1} << 20;
  for (const int64_t size : {2, 50}) EXPECT_TRUE(negates(size));
  const size_t before = heap_bytes();
  for (int64_t size = 3; size < 50; ++size) EXPECT_TRUE(negates(size));
  EXPECT_LT(heap_bytes(), before + blanks_);
}

TEST_F(Variants, ServeAnUnseenSizeWhileAnotherThreadCompiles) {
  is_regular_ = true;
  for (const int64_t size : {2, 3}) EXPECT_TRUE(negates(size));
  // A compile takes a sample as far beyond the largest size as that is from the smallest.
  slow_size_ = 2 * 500 - 2;
  const std::jthread compiling([&] { EXPECT_TRUE(negates(500)); });
  started_.wait();
  EXPECT_TRUE(negates(7));
  may_finish_.count_down();
}

TEST_F(Variants, RememberARefusal) {
  for (int call = 0; call < 2; ++call) EXPECT_THROW(negates(kRefused), Refusal);
  EXPECT_EQ(writes_, 1);
}

TEST_F(Variants, NeverTakeAFaultForARefusal) {
  for (const int64_t size : {kBroken, kBroken, kMalformed, kMalformed}) EXPECT_TRUE(fails(size));
}

TEST_F(Variants, ServeOtherCallsAndAChildWhileOneCompiles) {
  EXPECT_TRUE(negates(1));
  EXPECT_THROW(negates(kRefused), Refusal);
  const std::jthread compiling([&] { EXPECT_TRUE(negates(kSlow)); });
  started_.wait();
  EXPECT_TRUE(negates(1));
  EXPECT_THROW(negates(kRefused), Refusal);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(negates(2) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  may_finish_.count_down();
}

TEST_F(Variants, ServeManyThreads) {
  for (const int64_t sizes : {2, 3}) {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&] {
        for (int call = 0; call < 12; ++call) EXPECT_TRUE(negates(1 + call % sizes));
      });
    }
    threads.clear();
    EXPECT_TRUE(sizes == 3 || cache_.compilations() == 2);
  }
}

}  // namespace
}  // namespace ferrule::engine
