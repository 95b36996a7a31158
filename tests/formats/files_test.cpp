#include <sys/stat.h>

#include <fstream>

#include "formats/package.h"
#include "formats/strided.h"
#include "formats/zip.h"
#include "values/support.h"

namespace ferrule::formats {
namespace {

constexpr int64_t kNoLimit = INT64_MAX;

std::string contents(const ScratchFile& file) {
  return std::string(InputFile(file.path, kNoLimit).all().view);
}

/// Each shorter prefix, and each change of one bit.
void for_each_damage(const std::string& whole, const std::function<void(const Bytes&)>& action) {
  for (size_t size = 0; size < whole.size(); ++size) action(Bytes::copy_of(whole.substr(0, size)));
  for (size_t bit = 0; bit < whole.size() * 8; ++bit) {
    std::string flipped = whole;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ 1 << bit % 8);
    action(Bytes::copy_of(flipped));
  }
}

std::string unzipped(const Bytes& archive, int64_t limit = kNoLimit) {
  const ZipReader zip(archive, limit);
  std::string text;
  for (const ZipEntry& entry : zip.entries()) text += cat(entry.name, '=', zip.read(entry).view, ';');
  return text;
}

std::string small_zip() {
  const ScratchFile file("zip");
  write_zip(file.path, {{"a/first", {"hello, ", "world"}}, {"empty", {}}});
  return contents(file);
}

std::string small_package() {
  const ScratchFile file("package");
  write_package(
      file.path,
      {{{"main"}}, true, {"kind", Json::Array{1}, {Bytes::of("abc"), Bytes::of(""), Bytes::of("de")}}});
  return contents(file);
}

TEST(Zip, DamageIsRefusedOrChangesNothing) {
  const std::string expected = "a/first=hello, world;empty=;";
  ASSERT_EQ(unzipped(Bytes::of(small_zip())), expected);
  for_each_damage(small_zip(), [&](const Bytes& damaged) {
    const std::string error = error_of([&] { EXPECT_EQ(unzipped(damaged), expected); });
    EXPECT_TRUE(error == "no error" || error.starts_with("DATA_LOSS") ||
                error.starts_with("RESOURCE_EXHAUSTED"))
        << error;
  });
}

TEST(Zip, NamesTheCause) {
  std::string zip = small_zip();
  EXPECT_ERROR_WITH(unzipped(Bytes::of(zip.substr(0, zip.size() - 1))), "truncated");
  EXPECT_ERROR_WITH(unzipped(Bytes::of(zip), 11),
                    "RESOURCE_EXHAUSTED: the zip archive unpacks to more than the limit of 11");
  zip[zip.find("hello")] = 'j';
  EXPECT_ERROR_WITH(unzipped(Bytes::of(zip)), "the entry a/first fails its CRC");
}

TEST(Zip, AFileThatChangesAfterItIsOpenedIsRefused) {
  const ScratchFile file("changing");
  const ScratchFile other("other");
  write_zip(file.path, {{"a", {"old"}}, {"b", {"old"}}});
  write_zip(other.path, {{"a", {"new"}}, {"b", {"new"}}});
  const ZipReader zip({file.path, kNoLimit}, kNoLimit);
  EXPECT_EQ(zip.read(zip.entries()[0]).view, "old");
  std::ofstream(file.path) << contents(other);
  EXPECT_ERROR_WITH(zip.read(zip.entries()[1]), "the entry b fails its CRC");
}

TEST(Checksum, IsTheSameWholeAsByteByByte) {
  EXPECT_EQ(checksum("123456789"), 0xcbf43926);
  std::string bytes;
  for (uint32_t sum = 7; bytes.size() < 600;) {
    EXPECT_EQ(checksum(bytes, 7), sum) << bytes.size();
    bytes += static_cast<char>(sum >> 9);
    sum = checksum({&bytes.back(), 1}, sum);
  }
}

TEST(Package, StoresNoBlobOfZerosButCountsIt) {
  const ScratchFile file("zeros");
  const std::string zeros(1 << 20, '\0');
  write_package(file.path, {.saved = {"kind", {}, {Bytes::of(zeros), Bytes::of(zeros + 'x')}}});
  const InputFile written(file.path, zeros.size() + 1000);
  const Package package = read_package(written, kNoLimit);
  EXPECT_TRUE(package.saved.blobs.at(0).view == zeros && package.saved.blobs.at(1).view == zeros + 'x');
  EXPECT_ERROR_WITH(read_package(written, 2 << 20), "RESOURCE_EXHAUSTED: the package unpacks to more");
}

TEST(Package, GivesEachBlobAlignedMemoryOfItsOwn) {
  const ScratchFile file("read");
  std::ofstream(file.path) << small_package();
  const Package package = read_package({file.path, kNoLimit}, kNoLimit);
  std::ofstream(file.path) << std::string(small_package().size(), 'x');
  EXPECT_TRUE(package.needs_libtorch);
  EXPECT_EQ(package.signatures.at(0).name, "main");
  EXPECT_EQ(package.saved.program.dump(), "[1]");
  ASSERT_EQ(package.saved.blobs.size(), 3);
  EXPECT_EQ(package.saved.blobs[2].view, "de");
  for (const Bytes& blob : package.saved.blobs) {
    EXPECT_EQ(blob.owner.use_count(), 1);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(blob.view.data()) % 64, 0);
  }
}

TEST(Package, EveryDamageIsRefused) {
  for_each_damage(small_package(), [](const Bytes& damaged) {
    EXPECT_TRUE(damaged.view.empty() || is_package(damaged.view));
    EXPECT_ERROR_WITH(read_package(damaged, kNoLimit), "DATA_LOSS: the package is ");
  });
}

TEST(Package, ANewerVersionIsRefused) {
  std::string file = small_package();
  file[8] = 3;
  const uint32_t sum = checksum(std::string_view(file).substr(0, 60));
  std::memcpy(&file[60], &sum, sizeof sum);
  EXPECT_ERROR_WITH(read_package(Bytes::of(file), kNoLimit),
                    "UNIMPLEMENTED: the package has format version 3, which is newer");
}

TEST(Files, AreReplacedWithoutDisturbingReaders) {
  const ScratchFile file("replaced");
  write_file(file.path, std::vector<std::string_view>{"old"});
  ASSERT_EQ(chmod(file.path.c_str(), 0600), 0);
  const InputFile opened(file.path, kNoLimit);
  write_file(file.path, std::vector<std::string_view>{"n", "ew"});
  EXPECT_EQ(opened.all().view, "old");
  EXPECT_EQ(contents(file), "new");
  struct stat status = {};
  ASSERT_EQ(stat(file.path.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600);

  EXPECT_ERROR_WITH(InputFile(file.path, 2), "larger than the limit of 2 bytes");
  EXPECT_ERROR_WITH(InputFile(testing::TempDir(), kNoLimit), "Is a directory");
  EXPECT_ERROR_WITH(write_file(file.path + "-absent/file", {}), "NOT_FOUND: cannot write");
}

TEST(Files, MayBeTruncatedWhileTheyAreRead) {
  const ScratchFile file("truncated");
  std::ofstream(file.path) << "abcdef";
  const InputFile opened(file.path, kNoLimit);
  const Bytes part = opened.part(1, 4, "the middle");
  std::ofstream(file.path) << "x";
  EXPECT_EQ(part.view, "bcde");
  EXPECT_ERROR_WITH(opened.all(), "DATA_LOSS: the file was truncated while it was being read");
}

TEST(Text, LosesItsByteOrderMark) {
  using namespace std::string_view_literals;
  for (const std::string_view text : {"a\xc3\xa9"sv,
                                      "\xef\xbb\xbf"
                                      "a\xc3\xa9"sv,
                                      "\xff\xfe"
                                      "a\0\xe9\0"sv,
                                      "\xfe\xff\0a\0\xe9"sv})
    EXPECT_EQ(without_byte_order_mark({text}).view, "a\xc3\xa9");
  EXPECT_ERROR_WITH(without_byte_order_mark({"\xff\xfe\0\xdc"sv}), "UTF-16");
}

TEST(Strided, GathersWithinBounds) {
  const Bytes storage = Bytes::of("abcdefg");
  const auto gathered = [&](Dims dims, const Dims& strides, int64_t offset) {
    return std::string(Bytes::of(gather(storage, {ElementType::U8, std::move(dims)}, strides, offset)).view);
  };
  EXPECT_EQ(gathered({3, 2}, {1, 3}, 1), "becfdg");
  EXPECT_EQ(gathered({2, 2}, {4, 1}, 0), "abef");
  EXPECT_EQ(gathered({3}, {0}, 6), "ggg");
  EXPECT_EQ(gathered({0, 9}, {9, 1}, 99), "");
  EXPECT_ERROR_WITH(gathered({3, 2}, {1, 3}, 2), "reaches past");
  EXPECT_ERROR_WITH(gathered({3, 3}, {INT64_MAX, INT64_MAX}, 2), "reaches past");
  EXPECT_ERROR_WITH(gathered({2}, {-1}, 2), "DATA_LOSS");
}

}  // namespace
}  // namespace ferrule::formats
