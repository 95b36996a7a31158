#include "formats/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <utility>

#include "base/error.h"

namespace ferrule::formats {
namespace {

constexpr std::string_view kLocalMagic = "PK\3\4";
constexpr std::string_view kCentralMagic = "PK\1\2";
constexpr std::string_view kDescriptorMagic = "PK\7\10";
constexpr std::string_view kEndMagic = "PK\5\6";
constexpr std::string_view kEnd64Magic = "PK\6\6";
constexpr std::string_view kLocatorMagic = "PK\6\7";
constexpr size_t kLocalSize = 30;
constexpr size_t kCentralSize = 46;
constexpr size_t kEndSize = 22;
constexpr size_t kEnd64Size = 56;
constexpr size_t kLocatorSize = 20;
/// Stands in a 32-bit field whose value is in the zip64 extra field.
constexpr uint32_t kElsewhere = UINT32_MAX;
constexpr uint16_t kZip64Field = 1;
constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kEncrypted = 1;
constexpr uint16_t kHasDescriptor = 8;
constexpr uint16_t kNameIsUtf8 = 0x800;
constexpr uint16_t kDeflated = 8;

constexpr auto u16 = integer_at<uint16_t>;
constexpr auto u32 = integer_at<uint32_t>;
constexpr auto u64 = integer_at<uint64_t>;

template <typename... Parts>
[[noreturn]] void damaged(const Parts&... parts) {
  fail(Code::DataLoss, "the zip archive is damaged: ", parts...);
}

Bytes record(const InputFile& file, uint64_t offset, size_t size, std::string_view magic,
             std::string_view what) {
  Bytes bytes = file.part(offset, size, what);
  if (!bytes.view.starts_with(magic)) damaged(what, " lacks its signature");
  return bytes;
}

struct Directory {
  uint64_t count;
  Bytes headers;
};

Directory find_directory(const InputFile& archive) {
  constexpr std::string_view kWhat = "the zip directory";
  const uint64_t tail_size = std::min<uint64_t>(archive.size(), kLocatorSize + kEndSize + UINT16_MAX);
  const Bytes tail = archive.part(archive.size() - tail_size, tail_size, kWhat);
  const std::string_view all = tail.view;
  // The end record is followed by just its comment, which may hold anything.
  size_t at = all.size() < kEndSize ? std::string_view::npos : all.rfind(kEndMagic, all.size() - kEndSize);
  while (at != std::string_view::npos && at + kEndSize + u16(all, at + 20) != all.size())
    at = at == 0 ? std::string_view::npos : all.rfind(kEndMagic, at - 1);
  if (at == std::string_view::npos)
    fail(Code::DataLoss, "the zip archive is truncated or damaged: it does not end with its directory");

  if (at < kLocatorSize || !all.substr(at - kLocatorSize).starts_with(kLocatorMagic))
    return {u16(all, at + 10), archive.part(u32(all, at + 16), u32(all, at + 12), kWhat)};
  const Bytes end = record(archive, u64(all, at - kLocatorSize + 8), kEnd64Size, kEnd64Magic, kWhat);
  return {u64(end.view, 32), archive.part(u64(end.view, 48), u64(end.view, 40), kWhat)};
}

/// Replaces each of the values that did not fit 32 bits.
void read_zip64(std::string_view extra, std::initializer_list<uint64_t*> values) {
  while (extra.size() >= 4 && u16(extra, 0) != kZip64Field)
    extra.remove_prefix(std::min<size_t>(4 + u16(extra, 2), extra.size()));
  size_t at = 4;
  for (uint64_t* value : values) {
    if (*value != kElsewhere) continue;
    if (at + 8 > extra.size()) damaged("an entry lacks its zip64 sizes");
    *value = u64(extra, std::exchange(at, at + 8));
  }
}

/// Reads the header at `at` in the directory, and moves on to the next.
ZipEntry read_entry(const InputFile& archive, const Bytes& directory, uint64_t& at) {
  constexpr std::string_view kWhat = "a header in the zip directory";
  const std::string_view central = record(directory, at, kCentralSize, kCentralMagic, kWhat).view;
  const std::string_view name = directory.part(at + kCentralSize, u16(central, 28), kWhat).view;
  const std::string_view extra =
      directory.part(at + kCentralSize + name.size(), u16(central, 30), kWhat).view;
  at += kCentralSize + name.size() + extra.size() + u16(central, 32);
  uint64_t size = u32(central, 24);
  uint64_t packed_size = u32(central, 20);
  uint64_t offset = u32(central, 42);
  read_zip64(extra, {&size, &packed_size, &offset});

  // No CRC covers the headers, but what matters in them is written twice.
  const std::string what = cat("the entry ", name);
  const Bytes local_header = record(archive, offset, kLocalSize, kLocalMagic, what);
  const std::string_view local = local_header.view;
  const uint16_t method = u16(central, 10);
  if (archive.part(offset + kLocalSize, u16(local, 26), what).view != name || u16(local, 8) != method ||
      ((u16(local, 6) ^ u16(central, 8)) & (kEncrypted | kHasDescriptor)) != 0)
    damaged("the two headers of ", what, " differ");
  if (u16(central, 8) & kEncrypted) fail(Code::Unimplemented, what, " is encrypted");
  if (method != 0 && method != kDeflated)
    fail(Code::Unimplemented, what, " is compressed by method ", method, ", and only deflate can be read");
  if (method == 0 && size != packed_size) damaged(what, " has two sizes");

  offset += kLocalSize + name.size() + u16(local, 28);
  archive.slice(offset, packed_size, what);
  ZipEntry entry{std::string(name), offset, packed_size, size, u32(central, 16), method == kDeflated};
  const bool has_descriptor = u16(local, 6) & kHasDescriptor;
  const Bytes descriptor = has_descriptor ? archive.part(offset + packed_size, 8, what) : Bytes();
  std::string_view twin = has_descriptor ? descriptor.view : local.substr(14);
  if (has_descriptor && twin.starts_with(kDescriptorMagic)) twin.remove_prefix(4);
  if (u32(twin, 0) != entry.checksum) damaged("the two CRCs of ", what, " differ");
  return entry;
}

void compare_checksums(const ZipEntry& entry, uint32_t found) {
  if (found != entry.checksum) damaged("the entry ", entry.name, " fails its CRC checksum");
}

/// Passes on an entry's contents piece by piece, and never more than the entry's size.
void unpack(const InputFile& archive, const ZipEntry& entry,
            const std::function<void(std::string_view)>& consume) {
  constexpr uint64_t kPiece = 1 << 18;
  uint64_t done = 0;
  Bytes packed;
  const auto read_on = [&] {
    packed = archive.part(entry.offset + done, std::min(kPiece, entry.packed_size - done), entry.name);
    done += packed.view.size();
    return packed.view;
  };
  if (!entry.is_deflated) {
    while (done < entry.packed_size) consume(read_on());
    return;
  }
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> guard(&stream, inflateEnd);
  std::string piece(std::min<uint64_t>(entry.size, kPiece) + 1, '\0');
  int status = Z_OK;
  while (status == Z_OK) {
    if (stream.avail_in == 0) {
      stream.next_in = reinterpret_cast<const Bytef*>(read_on().data());
      stream.avail_in = packed.view.size();
    }
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (stream.total_out > entry.size) break;
    consume({piece.data(), piece.size() - stream.avail_out});
  }
  if (status != Z_STREAM_END || stream.total_out != entry.size)
    damaged("the entry ", entry.name, " does not inflate to its ", entry.size, " bytes");
}

template <typename... Integers>
void append_integers(std::string& bytes, Integers... values) {
  (append_integer(bytes, values), ...);
}

}  // namespace

bool is_zip(std::string_view bytes) { return bytes.starts_with(kLocalMagic) || bytes.starts_with(kEndMagic); }

bool zip_directory_mentions(const InputFile& archive, std::string_view text) {
  return find_directory(archive).headers.view.find(text) != std::string_view::npos;
}

ZipReader::ZipReader(InputFile archive, int64_t max_bytes) : archive_(std::move(archive)) {
  const Directory directory = find_directory(archive_);
  if (directory.count > kMostEntries)
    fail(Code::ResourceExhausted, "the zip archive has ", directory.count, " entries; the limit is ",
         kMostEntries);
  uint64_t at = 0;
  uint64_t allowance = std::max<int64_t>(max_bytes, 0);
  uint64_t packed = 0;
  while (entries_.size() < directory.count) {
    const ZipEntry& entry = entries_.emplace_back(read_entry(archive_, directory.headers, at));
    if (!positions_.emplace(entry.name, entries_.size() - 1).second) damaged("it has ", entry.name, " twice");
    if (entry.size > allowance)
      fail(Code::ResourceExhausted, "the zip archive unpacks to more than the limit of ", max_bytes,
           " bytes");
    allowance -= entry.size;
    packed += entry.packed_size;
    if (packed > archive_.size()) damaged("its entries overlap");
  }
  if (at != directory.headers.view.size())
    damaged("its directory does not hold ", directory.count, " entries");
}

const ZipEntry* ZipReader::find(std::string_view name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &entries_[found->second];
}

Bytes ZipReader::read(const ZipEntry& entry, PageArena* arena) const {
  uint32_t found = 0;
  Bytes bytes;
  if (entry.is_deflated) {
    // The size is only a claim until the entry has inflated to it.
    Tensor contents = untouched_zeros({ElementType::U8, {static_cast<int64_t>(entry.size)}});
    char* next = reinterpret_cast<char*>(contents.data());
    unpack(archive_, entry, [&](std::string_view piece) {
      if (!is_all_zeros(piece)) std::ranges::copy(piece, next);
      next += piece.size();
      found = checksum(piece, found);
    });
    bytes = Bytes::of(contents);
  } else {
    bytes = archive_.summed_part(entry.offset, entry.size, entry.name, found, arena);
  }
  compare_checksums(entry, found);
  return bytes;
}

void ZipReader::check(const ZipEntry& entry) const {
  uint32_t found = 0;
  unpack(archive_, entry, [&](std::string_view piece) { found = checksum(piece, found); });
  compare_checksums(entry, found);
}

InputFile ZipReader::open(const ZipEntry& entry) const {
  return entry.is_deflated ? read(entry) : archive_.slice(entry.offset, entry.size, entry.name);
}

void write_zip(const std::string& path, const std::vector<ZipInput>& inputs) {
  constexpr uint32_t kStartOf1980 = 0x21 << 16;
  std::deque<std::string> headers;
  std::vector<std::string_view> parts;
  std::string directory;
  uint64_t offset = 0;
  for (const ZipInput& input : inputs) {
    if (input.name.size() > UINT16_MAX) fail(Code::InvalidArgument, "a name is too long for a zip archive");
    uint64_t size = 0;
    uint32_t crc = 0;
    for (std::string_view part : input.parts) {
      size += part.size();
      crc = checksum(part, crc);
    }
    std::string common;
    append_integers(common, kZip64Version, kNameIsUtf8, uint16_t{0}, kStartOf1980, crc, kElsewhere,
                    kElsewhere, static_cast<uint16_t>(input.name.size()));

    std::string& local = headers.emplace_back(cat(kLocalMagic, common));
    append_integer<uint16_t>(local, 20);
    append_integers(local += input.name, kZip64Field, uint16_t{16}, size, size);
    append_integer(directory += kCentralMagic, kZip64Version);
    // After the length of the extra field: no comment, disk 0, and no attributes.
    append_integers(directory += common, uint16_t{28}, uint16_t{0}, uint64_t{0}, kElsewhere);
    append_integers(directory += input.name, kZip64Field, uint16_t{24}, size, size, offset);

    parts.push_back(local);
    parts.insert(parts.end(), input.parts.begin(), input.parts.end());
    offset += local.size() + size;
  }

  const uint64_t count = inputs.size();
  const uint64_t size = directory.size();
  // Readers know an empty archive by its beginning with the plain end record.
  if (count > 0) {
    append_integers(directory += kEnd64Magic, uint64_t{kEnd64Size - 12}, kZip64Version, kZip64Version,
                    uint64_t{0}, count, count, size, offset);
    append_integers(directory += kLocatorMagic, uint32_t{0}, offset + size, uint32_t{1});
  }
  const uint16_t short_count = std::min<uint64_t>(count, UINT16_MAX);
  append_integers(directory += kEndMagic, uint32_t{0}, short_count, short_count,
                  static_cast<uint32_t>(std::min<uint64_t>(size, kElsewhere)),
                  static_cast<uint32_t>(std::min<uint64_t>(offset, kElsewhere)), uint16_t{0});
  parts.push_back(directory);
  write_file(path, parts);
}

}  // namespace ferrule::formats
