#include <algorithm>

#include "runtime/buffer.h"

#include <gtest/gtest.h>

#include "runtime/copy.h"

namespace ferrule::runtime {
namespace {

Buffer one_byte(EventPtr defined = Event::done(),
                std::shared_ptr<Storage> storage = std::make_shared<Storage>(1)) {
  return {std::make_shared<Type>(Type{ElementType::U8, {}}), {std::move(storage), std::move(defined)}};
}

TEST(Buffer, SaysWhyItIsGone) {
  Buffer deleted = one_byte();
  deleted.erase();
  deleted.erase();
  EXPECT_STREQ(outcome_of([&] { deleted.defined(); })->what(), "the ui8[] buffer has been deleted");
  Buffer donated = one_byte();
  donated.donate();
  EXPECT_STREQ(outcome_of([&] { donated.donate(); })->what(), "the ui8[] buffer has been donated");
}

TEST(Buffer, DonationWaitsForReadersThatHaveNotEnded) {
  Buffer buffer = one_byte();
  const auto reader = std::make_shared<Event>();
  buffer.read(Event::done());
  buffer.read(reader);
  const Donated donated = buffer.donate();
  EXPECT_TRUE(donated.writable);
  EXPECT_EQ(donated.readers, std::vector<EventPtr>{reader});
  EXPECT_TRUE(buffer.is_deleted());
}

TEST(Buffer, AnExternalReferenceOutlivesDonationAndForbidsWrites) {
  Buffer buffer = one_byte();
  *buffer.address() = std::byte{7};
  buffer.add_external_reference();
  EXPECT_FALSE(buffer.donate().writable);
  EXPECT_EQ(*buffer.address(), std::byte{7});
  buffer.drop_external_reference();
  EXPECT_THROW(buffer.address(), Error);
  EXPECT_THROW(buffer.drop_external_reference(), Error);
}

TEST(Buffer, BorrowedMemoryIsNeverWrittenAndIsReleasedLast) {
  const std::byte data{};
  bool released = false;
  Buffer buffer = one_byte(Event::done(), std::make_shared<Storage>(&data, [&] { released = true; }));
  std::optional<Donated> donated = buffer.donate();
  EXPECT_FALSE(donated->writable);
  EXPECT_FALSE(released);
  donated.reset();
  EXPECT_TRUE(released);
}

TEST(Buffer, ACopyFollowsTheDefinition) {
  const auto defined = std::make_shared<Event>();
  Buffer buffer = one_byte(defined);
  const Contents copy = buffer.copy();
  EXPECT_FALSE(copy.defined->is_ready());
  *buffer.address() = std::byte{9};
  buffer.erase();
  defined->set();
  EXPECT_FALSE(copy.defined->wait());
  EXPECT_EQ(*copy.storage->data(), std::byte{9});
}

TEST(Buffer, ACopyInheritsAFailure) {
  const auto defined = std::make_shared<Event>();
  const Contents copy = one_byte(defined).copy();
  defined->set(Error(Code::DataLoss, "lost"));
  EXPECT_EQ(copy.defined->wait()->code(), Code::DataLoss);
}

TEST(Copy, FollowsNegativeAndZeroStrides) {
  const int16_t from[] = {0, 1, 2, 3, 4, 5};
  const Type type{ElementType::I16, {2, 2, 3}};
  std::vector<int16_t> to(12);
  copy_strided(type, to.data(), dense_byte_strides(type), &from[4], {0, 2, -4});
  EXPECT_EQ(to, (std::vector<int16_t>{4, 2, 0, 5, 3, 1, 4, 2, 0, 5, 3, 1}));
}

TEST(Copy, PastTheCachesWritesExactlyItsRange) {
  std::vector<std::byte> from(100);
  for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>(i + 1);
  for (const int start : {0, 3, 16}) {
    for (const int bytes : {0, 5, 16, 77}) {
      std::vector<std::byte> to(from.size());
      std::vector<std::byte> expected = to;
      std::copy_n(from.begin() + 1, bytes, expected.begin() + start);
      copy_past_caches(to.data() + start, from.data() + 1, bytes);
      EXPECT_EQ(to, expected) << start << ' ' << bytes;
    }
  }
}

}  // namespace
}  // namespace ferrule::runtime
